package transport

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/network"
)

// forceTick is how often the calls of a filesystem are ended while it is being synced.
const forceTick = 10 * time.Millisecond

func (t *Tracer) nfs(m *mountinfo.Info, device Device, o options) (Transport, error) {
	// The kernel leaves the port out if it is the usual one, and gives 0 until it has asked for it.
	lane, err := laneTo(o["addr"], cmp.Or(strings.TrimLeft(o["port"], "0"), "2049"))
	found := Transport{Queues: []Queue{{Kind: NFS, Object: t.host.backingInfo(device)}}, Lanes: []network.Lane{lane}}
	_, layout, _ := strings.Cut(t.host.nfsStatistics(m.Mountpoint, "nfsv4:"), "pnfs=")
	switch {
	case !strings.HasPrefix(o["proto"], "tcp"):
		err = fmt.Errorf("NFS over %s cannot be sealed", o["proto"])
	case layout != "" && !strings.HasPrefix(layout, "not configured"):
		err = errors.New("with pNFS it writes to servers that the mount does not name")
	case o.has("max_connect", "trunkdiscovery"):
		err = errors.New("with session trunking it writes to addresses that the mount does not name")
	}
	return found, err
}

// nfsStatistics returns what follows a heading in the kernel's statistics of one mount.
func (h host) nfsStatistics(point, heading string) string {
	_, own, _ := strings.Cut(h.read("/proc/1/mountstats"), " mounted on "+strings.ReplaceAll(point, " ", `\040`)+" with fstype nfs")
	own, _, _ = strings.Cut(own, "\ndevice ")
	_, line, _ := strings.Cut(own, "\t"+heading)
	line, _, _ = strings.Cut(line, "\n")
	return line
}

// pageEvents returns how often pages of the filesystem were dirtied, and how often written.
func (h host) pageEvents(point string) []string {
	const updatePage, writePage, writePages = 7, 10, 11
	events := strings.Fields(h.nfsStatistics(point, "events:"))
	if len(events) <= writePages {
		return nil
	}
	return []string{events[updatePage], events[writePage], events[writePages]}
}

// failNFS has the kernel write every dirty page while it ends each call, which drops the
// page. A forced unmount alone would end only the calls of that moment. The proof is a
// sync that finds nothing to write.
func (h host) failNFS(q Queue, pin *Pin) error {
	switch {
	case !h.exists(q.Object):
		return nil
	case pin == nil:
		return errors.New("it has been unmounted, and the kernel is still trying to write it out")
	}
	for range 3 {
		before := h.pageEvents(pin.point)
		if before == nil {
			return errors.New("the kernel has no statistics of its mount")
		}
		if err := syncAndEndCalls(pin); err != nil {
			return err
		}
		if slices.Equal(h.pageEvents(pin.point), before) {
			return pin.force()
		}
	}
	return errors.New("it still has dirty pages")
}

func syncAndEndCalls(pin *Pin) error {
	// A sync that nothing can end would make this process unkillable.
	if err := pin.force(); err != nil {
		return err
	}
	// syncfs needs an open file, which needs the server. A remount that changes nothing syncs too.
	config, err := unix.Fspick(pin.fd, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return fmt.Errorf("remount: %w", err)
	}
	defer func() { _ = unix.Close(config) }()
	synced := make(chan error, 1)
	go func() { synced <- unix.FsconfigReconfigure(config) }()
	for {
		select {
		case err := <-synced:
			// Any other failure comes after the sync, from the questions that the server does not answer.
			if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.EBUSY) {
				return fmt.Errorf("remount: %w", err)
			}
			return nil
		case <-time.After(forceTick):
			_ = pin.force() // It has worked once, and the sync must end whatever it says.
		}
	}
}
