package transport

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/picket-dev/picket/fence/internal/network"
)

// These tests read folders that are laid out as sysfs is for hardware which the lab lacks.
// They show that it is told apart, and above all what is refused. They fail no queue.

// sysfs makes a host with these files, whose device 8:0 has the given folder.
func sysfs(t *testing.T, disk string, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for _, dir := range []string{"/sys/dev/block", disk} {
		if err := os.MkdirAll(root+dir, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("../.."+strings.TrimPrefix(disk, "/sys"), root+"/sys/dev/block/8:0"); err != nil {
		t.Fatal(err)
	}
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(root+name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(root+name, []byte(content+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func to(address string) network.Lane {
	server := netip.MustParseAddrPort(address)
	return network.Lane{To: server.Addr(), Port: server.Port()}
}

// outcome is a refusal that contains this text, or else these lanes. With neither, it is a direct disk.
type outcome struct {
	refusal string
	lanes   []network.Lane
}

func (want outcome) check(t *testing.T, found Transport, err error) {
	t.Helper()
	switch {
	case want.refusal != "":
		if err == nil || !strings.Contains(err.Error(), want.refusal) {
			t.Errorf("got %+v and %v, want a refusal with %q", found, err, want.refusal)
		}
	case err != nil || !slices.Equal(found.Lanes, want.lanes) || found.Direct != (want.lanes == nil) || found.Sealable() == found.Direct:
		t.Errorf("got %+v and %v, want the lanes %+v", found, err, want.lanes)
	}
}

func TestDisksAreToldApart(t *testing.T) {
	const (
		adapter    = "/sys/devices/platform/host3"
		lun        = adapter + "/session1/target3:0:0/3:0:0:1/block/sda"
		driver     = adapter + "/scsi_host/host3/proc_name"
		connection = adapter + "/session1/connection1:0/iscsi_connection/connection1:0/"
		subsystem  = "/sys/devices/virtual/nvme-subsystem/nvme-subsys0"
	)
	for name, c := range map[string]struct {
		disk  string
		files map[string]string
		outcome
	}{
		"Fibre Channel": {disk: "/sys/devices/pci0000:00/0000:00:03.0/host2/rport-2:0-1/target2:0:0/2:0:0:1/block/sda"},
		"a redirected iSCSI login": {lun, map[string]string{
			driver: "iscsi_tcp", connection + "persistent_address": "10.0.0.1", connection + "persistent_port": "3260",
			connection + "address": "fd00:0000:0000:0000:0000:0000:0000:0002", connection + "port": "3261",
		}, outcome{lanes: []network.Lane{to("10.0.0.1:3260"), to("[fd00::2]:3261")}}},
		"iSER":           {lun, map[string]string{driver: "iscsi_iser"}, outcome{refusal: "iscsi_iser bypasses"}},
		"a local NVMe":   {disk: "/sys/devices/pci0000:00/0000:00:04.0/nvme/nvme0/nvme0n1", files: map[string]string{"/sys/devices/pci0000:00/0000:00:04.0/nvme/nvme0/transport": "pcie"}},
		"NVMe over RDMA": {subsystem + "/nvme0n1", map[string]string{subsystem + "/nvme0/transport": "rdma"}, outcome{refusal: "rdma bypasses"}},
		"two NVMe paths": {subsystem + "/nvme0n1", map[string]string{
			subsystem + "/nvme0/transport": "tcp", subsystem + "/nvme0/address": "traddr=10.0.0.1,trsvcid=4420,src_addr=10.0.0.9",
			subsystem + "/nvme1/transport": "tcp", subsystem + "/nvme1/address": "traddr=10.0.1.1,trsvcid=4420",
		}, outcome{lanes: []network.Lane{to("10.0.0.1:4420"), to("10.0.1.1:4420")}}},
		"RBD":                     {disk: "/sys/devices/rbd/0/block/rbd0", outcome: outcome{lanes: []network.Lane{CephDaemons}}},
		"DRBD":                    {disk: "/sys/devices/virtual/block/drbd1000", outcome: outcome{refusal: "the device drbd1000"}},
		"a userland SCSI device":  {disk: "/sys/devices/tcm_loop_0/tcm_loop_adapter_0/host4/target4:0:1/4:0:1:0/block/sda", outcome: outcome{refusal: "the device sda"}},
		"a map that has no paths": {disk: "/sys/devices/virtual/block/dm-0", outcome: outcome{refusal: "what lies under dm-0"}},
	} {
		t.Run(name, func(t *testing.T) {
			found, err := NewTracer(sysfs(t, c.disk, c.files), nil).Block(Device{8, 0})
			c.check(t, found, err)
		})
	}
}

func TestAVanishedDeviceHasNoTransport(t *testing.T) {
	if found, err := NewTracer(sysfs(t, "/sys/devices/x/block/sda", nil), nil).Block(Device{8, 16}); err != nil || found.Direct || found.Sealable() {
		t.Errorf("got %+v and %v", found, err)
	}
	if _, err := NewTracer(t.TempDir(), nil).Block(Device{8, 16}); err == nil {
		t.Error("with no sysfs at all, the device was taken to have vanished")
	}
}

func TestFilesystemsAreToldApart(t *testing.T) {
	const nfs = "rw,vers=4.1,proto=tcp,addr=10.0.0.1"
	for name, c := range map[string]struct {
		kind, options, statistics string
		outcome
	}{
		"NFS":                 {"nfs4", nfs + ",nconnect=2", "\tnfsv4:\tpnfs=not configured\n\txprt:\ttcp\n\txprt:\ttcp", outcome{lanes: []network.Lane{to("10.0.0.1:2049")}}},
		"NFS on another port": {"nfs", nfs + ",port=3049", "", outcome{lanes: []network.Lane{to("10.0.0.1:3049")}}},
		"NFS over RDMA":       {"nfs4", "rw,proto=rdma,addr=10.0.0.1", "", outcome{refusal: "over rdma"}},
		"pNFS":                {"nfs4", nfs, "\tnfsv4:\tpnfs=LAYOUT_FLEX_FILES", outcome{refusal: "pNFS"}},
		"trunked NFS":         {"nfs4", nfs, "\txprt:\ttcp\n\txprt:\ttcp", outcome{refusal: "trunking"}},
		"CephFS":              {"ceph", "rw,name=csi", "", outcome{lanes: []network.Lane{CephDaemons}}},
		"SMB":                 {"smb3", "rw,addr=10.0.0.1", "", outcome{lanes: []network.Lane{{Port: 445}, {Port: 139}}}},
		"SMB Direct":          {"cifs", "rw,addr=10.0.0.1,rdma", "", outcome{refusal: "SMB Direct"}},
		"Lustre":              {"lustre", "rw", "", outcome{refusal: "the filesystem lustre"}},
	} {
		t.Run(name, func(t *testing.T) {
			statistics := "device srv:/ mounted on /mnt with fstype nfs4 statvers=1.1\n" + c.statistics + "\ndevice other mounted on /other\n\txprt:\ttcp"
			root := sysfs(t, "/sys/devices/x/block/sda", map[string]string{"/proc/1/mountstats": statistics})
			found, err := NewTracer(root, nil).Filesystem(&mountinfo.Info{Minor: 50, Mountpoint: "/mnt", FSType: c.kind, VFSOptions: c.options})
			c.check(t, found, err)
		})
	}
}

func TestAClientIsKnownByTheMountThatItNames(t *testing.T) {
	mounts := []*mountinfo.Info{
		{Major: 8, Mountpoint: "/", FSType: "ext4"},
		{Minor: 50, Mountpoint: "/mnt/a", FSType: "fuse.s3fs"},
		{Minor: 51, Mountpoint: "/mnt/ab", FSType: "fuse"},
	}
	for commandLine, want := range map[string][]Device{
		"/usr/bin/s3fs\x00bucket\x00/mnt/a\x00":   {{0, 50}},
		"nbdfuse\x00/mnt/ab/disk\x00nbd://server": {{0, 51}},
		"client\x00--mount=/mnt/a/":               {{0, 50}},
		"gcsfuse\x00bucket\x00/dev/fd/3":          nil,
	} {
		if got := namedMounts(commandLine, mounts); !slices.Equal(got, want) {
			t.Errorf("%q names %v, want %v", commandLine, got, want)
		}
	}
}
