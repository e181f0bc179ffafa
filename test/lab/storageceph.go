package lab

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/picket-dev/picket/test/programs"
)

const cephMonitorPort = 6789

// Ceph is a Ceph cluster on the storage host: a monitor, an OSD in memory and a metadata
// server. It has the pool "rbd" and a filesystem, and blocklists no client by itself.
type Ceph struct {
	Monitor netip.AddrPort
	command []string
}

const cephConfig = `[global]
fsid = 5e1f0000-0000-4000-8000-000000000001
mon_host = v1:%[1]s
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
plugin_dir = %[3]s/ceph
erasure_code_dir = %[3]s/ceph/erasure-code
osd_class_dir = %[3]s/rados-classes
osd_objectstore = memstore
osd_pool_default_size = 1
osd_pool_default_pg_num = 4
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
mon_data_avail_crit = 0
mds_session_blocklist_on_timeout = false
mds_session_blocklist_on_evict = false
admin_socket =
[osd]
public_addr = %[2]s
[mds]
public_addr = %[2]s
`

// The daemons go into the background, and end with the host.
const cephSetup = `rm -rf /var/lib/ceph
mkdir -p /var/lib/ceph/mon/ceph-a /var/lib/ceph/osd/ceph-0 /var/lib/ceph/mds/ceph-a /var/log/ceph /run/ceph
exec >/var/log/ceph/setup.log 2>&1
ceph-mon -i a --mkfs
ceph-mon -i a
ceph osd create
ceph-osd -i 0 --mkfs
ceph-osd -i 0
for pool in rbd metadata data; do ceph osd pool create $pool; done
ceph fs new lab metadata data
ceph fs set lab session_timeout 30
ceph-mds -i a
until ceph mds stat | grep -q up:active; do sleep 0.5; done`

// ServeCeph returns the Ceph cluster, which the first call starts.
func (s *Storage) ServeCeph(ctx context.Context) (Ceph, error) {
	command, root, err := programs.Unpacked(ctx, "ceph")
	if err != nil {
		return Ceph{}, err
	}
	const config = stateDir + "/ceph.conf"
	ceph := Ceph{netip.AddrPortFrom(s.IP(), cephMonitorPort), append(command, "CEPH_CONF="+config)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.started[cephMonitorPort] {
		return ceph, nil
	}
	// The guest is amd64, and so is a machine that can lend it a kubelet.
	libraries := filepath.Join(root, "usr/lib/x86_64-linux-gnu")
	if err := os.WriteFile(config, fmt.Appendf(nil, cephConfig, ceph.Monitor, s.IP(), libraries), 0o644); err != nil {
		return ceph, err
	}
	_, err = s.Run(ctx, ceph.Command("sh", "-ec", cephSetup)...)
	s.started[cephMonitorPort] = err == nil
	return ceph, err
}

// Command returns a command line, for any host but a guest, that finds Ceph's programs and this cluster.
func (c Ceph) Command(argv ...string) []string { return slices.Concat(c.command, argv) }
