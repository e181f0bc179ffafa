package transport

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/picket-dev/picket/fence/internal/network"
)

// iscsiDisk matches the folder of a disk, and within it those of its host adapter and its session.
var iscsiDisk = regexp.MustCompile(`^((.*/host\d+)/session\d+)/target[^/]+/[^/]+/block/[^/]+$`)

// longhornTargets are served by a pod on the same node, which has a queue of its own. Longhorn
// itself keeps that from the volume: a detach stops the replicas, and an engine never dials
// them again. Only the live migration of a virtual machine's volume has two engines at once.
const longhornTargets = "iqn.2019-10.io.longhorn:"

// blockWait is how long the initiator gets to notice that its socket has been destroyed.
const blockWait = 2 * time.Second

func (t *Tracer) iscsi(dir string) (Transport, error) {
	h, match := t.host, iscsiDisk.FindStringSubmatch(dir)
	session, adapter := match[1], match[2]
	if driver := h.read(adapter, "scsi_host", path.Base(adapter), "proc_name"); driver != "iscsi_tcp" {
		return Transport{}, fmt.Errorf("the iSCSI driver %s bypasses the packet filter", driver)
	}
	found := Transport{
		Queues:  []Queue{{Kind: ISCSI, Object: h.object(dir)}},
		managed: strings.HasPrefix(h.read(session, "iscsi_session", path.Base(session), "targetname"), longhornTargets),
	}
	for _, name := range h.list(session, "connection*") {
		// A target may redirect a login, and the next one begins at the persistent address again.
		connection := path.Join(session, name, "iscsi_connection", name)
		for _, prefix := range []string{"persistent_", ""} {
			if lane, err := laneTo(h.read(connection, prefix+"address"), h.read(connection, prefix+"port")); err == nil {
				found.Lanes = union(found.Lanes, []network.Lane{lane})
			}
		}
	}
	if len(found.Lanes) == 0 {
		return found, fmt.Errorf("the address of its iSCSI target %w", ErrUnseen)
	}
	return found, nil
}

// failISCSI deletes the disk, and leaves the session's other disks alone. To set it offline
// would not do, as iscsid sets it running again at the next login.
func (h host) failISCSI(q Queue) error {
	// The kernel fails the requests of a blocked disk at once when it deletes it. For
	// any other it first tries to flush the cache, for as long as the session's timeout.
	for end := time.Now().Add(blockWait); h.read(q.Object.Path, "device/state") == "running" && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
	}
	if !h.exists(q.Object) {
		return nil
	}
	return h.awaitRemoval(q.Object, func() error { return h.write("1", q.Object.Path, "device/delete") })
}
