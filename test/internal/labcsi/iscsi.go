package labcsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/picket-dev/picket/test/lab"
)

// ISCSI gives the guest a disk of the kernel's iSCSI initiator, with open-iscsi's defaults.
type ISCSI struct {
	// Target is shared by the volumes that name it. Without one the volume has its own.
	Target *Target
	// Multipath logs in at two portals, and has multipathd queue while neither answers.
	Multipath bool
}

// Target is an iSCSI target, whose volumes share a session. It is made when the first of them
// is staged or mounted, so provision them all before that.
type Target struct {
	mu    sync.Mutex
	files []string
	iqn   string
	users int
}

// Export adds the disk to its target.
func (t ISCSI) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	storage, err := d.Storage(ctx)
	if err != nil {
		return nil, err
	}
	target, portals := cmp.Or(t.Target, new(Target)), []string{fmt.Sprintf("%s:%d", storage.IP(), lab.ISCSIPort)}
	if t.Multipath {
		portals = append(portals, fmt.Sprintf("%s:%d", storage.IP(), lab.SecondISCSIPort))
	}
	lun, err := target.add(disk)
	return byKernel(func(ctx context.Context, n *lab.Node) (Connection, error) {
		if err := target.login(ctx, storage, n, portals); err != nil {
			return nil, err
		}
		device := nodeDevice{node: n, remove: func(ctx context.Context) error { return target.logout(ctx, n) }}
		paths, err := target.devices(ctx, n, portals, lun)
		if err == nil && t.Multipath {
			return joinPaths(ctx, device, paths)
		}
		if err != nil {
			return nil, errors.Join(err, device.Close(ctx))
		}
		device.path = paths[0]
		return device, nil
	}, directly(disk)), err
}

func (t *Target) add(disk *Disk) (lun int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.iqn != "" {
		return 0, fmt.Errorf("%s is in use, and takes no more disks", t.iqn)
	}
	t.files = append(t.files, disk.File())
	return len(t.files), nil
}

// iscsiadm keeps its records under one lock, for which a second caller waits only briefly.
var iscsiadm sync.Mutex

func (t *Target) login(ctx context.Context, storage *lab.Storage, n *lab.Node, portals []string) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	iscsiadm.Lock()
	defer iscsiadm.Unlock()
	if t.iqn == "" {
		if t.iqn, err = storage.ServeISCSI(ctx, t.files...); err != nil {
			return err
		}
	}
	if t.users == 0 {
		// Status 15 says that the session exists, as after a call that the kubelet gave up.
		const login = `iqn=$1; shift
systemctl start iscsid
for portal; do
  iscsiadm -m node -T "$iqn" -p "$portal" -o new
  iscsiadm -m node -T "$iqn" -p "$portal" --login || [ $? = 15 ]
done`
		if _, err := script(ctx, n, login, slices.Concat([]string{t.iqn}, portals)...); err != nil {
			return err
		}
	}
	t.users++
	return nil
}

func (t *Target) logout(ctx context.Context, n *lab.Node) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.users == 1 {
		iscsiadm.Lock()
		defer iscsiadm.Unlock()
		// Status 21 says that there is no such session.
		if _, err := script(ctx, n, `iscsiadm -m node -T "$1" --logout || [ $? = 21 ]; iscsiadm -m node -T "$1" -o delete`, t.iqn); err != nil {
			return err
		}
	}
	t.users--
	return nil
}

// devices waits for the LUN's disk behind each portal.
func (t *Target) devices(ctx context.Context, n *lab.Node, portals []string, lun int) (paths []string, err error) {
	for _, portal := range portals {
		link := "/dev/disk/by-path/ip-" + portal + "-iscsi-" + t.iqn + "-lun-" + strconv.Itoa(lun)
		path, err := script(ctx, n, `until [ -e "$1" ]; do sleep 0.3; done; realpath "$1"`, link)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

const multipathConfig = `defaults {
  find_multipaths strict
  no_path_retry queue
  path_grouping_policy multibus
  user_friendly_names no
}
`

// joinPaths has multipathd make one device of several, which below removes.
func joinPaths(ctx context.Context, below nodeDevice, paths []string) (Connection, error) {
	const join = `printf %s "$1" >/etc/multipath.conf
modprobe -a dm_service_time dm_round_robin
systemctl start multipathd
id=$(/lib/udev/scsi_id --whitelisted "$2")
multipath -a "$id" >&2
multipathd reconfigure >&2
until [ -e "/dev/mapper/$id" ] && [ "$(dmsetup deps "$id" | cut -d' ' -f1)" = "$3" ]; do sleep 0.3; done
echo "$id"`
	id, err := script(ctx, below.node, join, multipathConfig, paths[0], strconv.Itoa(len(paths)))
	if err != nil {
		return nil, errors.Join(err, below.Close(context.WithoutCancel(ctx)))
	}
	return nodeDevice{below.node, "/dev/mapper/" + id, func(ctx context.Context) error {
		if _, err := script(ctx, below.node, `multipath -w "$1" || true; [ ! -e "/dev/mapper/$1" ] || multipath -f "$1"`, id); err != nil {
			return err
		}
		return below.Close(ctx)
	}}, nil
}
