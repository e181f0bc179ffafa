package transport

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/network"
)

const (
	// exitWait is how long killed clients get to stop running.
	exitWait = time.Second
	// removalTick is how often sysfs is looked at while a device is being removed.
	removalTick = 10 * time.Millisecond
)

// Fail makes every write that waits behind the seal fail. It returns nil only if none is
// left that could ever be sent: no request, dirty page or socket. Until then it should be
// called again, with the seal in force. It can wait for the kernel for any time.
func Fail(hostRoot string, t Transport, pin *Pin) error {
	h, nets := host(hostRoot), network.NewNets(hostRoot)
	// The sockets go first, which wakes whatever waits on them. What this misses shows below.
	_ = nets.Purge(t.Lanes)
	errs := []error{t.signal(unix.SIGKILL), t.awaitDoom(time.Now().Add(exitWait))}
	for _, q := range t.Queues {
		if err := h.fail(q, pin); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", q.Kind, err))
		}
	}
	// The seal admits no new connection, so nothing can have been queued after this.
	return errors.Join(append(errs, nets.Purge(t.Lanes))...)
}

func (h host) fail(q Queue, pin *Pin) error {
	switch q.Kind {
	case ISCSI:
		return h.failISCSI(q)
	case NVMe:
		return h.failNVMe(q)
	case NBD:
		return h.failNBD(q)
	case RBD:
		return h.failRBD(q)
	case Multipath:
		return h.failMultipath(q)
	case NFS:
		return h.failNFS(q, pin)
	case CephFS:
		return h.failCephFS(pin)
	case SMB:
		return h.failSMB()
	case FUSE:
		return h.failFUSE(q)
	}
	return errors.New("a newer picket has sealed it")
}

// awaitRemoval returns once a disk has left sysfs. From then on it fails every request,
// though its driver may take much longer to finish.
func (h host) awaitRemoval(disk object, remove func() error) error {
	done := make(chan error, 1)
	go func() { done <- remove() }()
	for h.exists(disk) {
		select {
		case err := <-done:
			if h.exists(disk) {
				return errors.Join(fmt.Errorf("%s is still there", path.Base(disk.Path)), err)
			}
		case <-time.After(removalTick):
		}
	}
	return nil
}

// Remedy tells an operator how to shut this node out at the storage.
func (t Transport) Remedy() string {
	if i := slices.IndexFunc(t.Queues, func(q Queue) bool { return q.Kind == RBD }); i >= 0 {
		return "run `ceph osd blocklist add " + t.Queues[i].Name + "`, which cuts off every RBD device that has this client_addr"
	}
	return "take away this node's access to the volume at the storage"
}
