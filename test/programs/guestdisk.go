package programs

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const guestRelease = "bookworm"

// The kernel's RBD and CephFS clients need no package: they are driven through sysfs and mount.
var guestPackages = strings.Fields(`linux-image-amd64 tiny-initramfs systemd systemd-sysv udev dbus kmod apparmor procps
	containerd runc containernetworking-plugins iptables nftables conntrack iproute2
	e2fsprogs xfsprogs btrfs-progs dmsetup cryptsetup-bin multipath-tools
	open-iscsi nbd-client nfs-common nvme-cli cifs-utils`)

//go:embed guestdisk.sh
var guestSetup string

// GuestSystem is Debian for an emulated machine. At boot it mounts its second disk on
// /usr/local/bin, and runs "guestlink serve" from there.
type GuestSystem struct {
	Kernel, Initramfs string
	// Disk is a raw image of the root filesystem. Write only to an overlay of it.
	Disk string
}

// Guest returns the guest's system, which it builds the first time. That needs root.
func Guest(ctx context.Context) (GuestSystem, error) {
	dir, err := fill(ctx, "guest", fmt.Sprint(guestRelease, guestPackages, guestSetup), func(_, dir string) error { return buildGuest(ctx, dir) })
	if err != nil {
		return GuestSystem{}, fmt.Errorf("build the guest's disk: %w", err)
	}
	return GuestSystem{filepath.Join(dir, "vmlinuz"), filepath.Join(dir, "initramfs"), filepath.Join(dir, "disk.img")}, nil
}

func buildGuest(ctx context.Context, dir string) error {
	tools, err := Root(ctx, "mmdebstrap")
	if err != nil {
		return err
	}
	mkfs, err := Path(ctx, "mkfs.ext4")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "setup.sh"), []byte(guestSetup), 0o644); err != nil {
		return err
	}
	// The namespaces end every mount and process of the build, however the build ends. Its
	// files are in memory, where unpacking is quickest.
	const build = `set -e; mkfs=$1; shift
mkdir root; mount -t tmpfs -o mode=755 root root
"$@"
mv root/boot/vmlinuz-* vmlinuz; mv root/boot/initramfs initramfs
"$mkfs" -q -d root -E lazy_itable_init=0,lazy_journal_init=0 disk.img 4G`
	_, err = run(ctx, dir, "unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", build, "sh", mkfs,
		// The kernel's package would make an initramfs for this machine's disks.
		"env", "INITRD=No", filepath.Join(tools, "usr/bin/mmdebstrap"),
		"--mode=root", "--variant=apt", "--architectures=amd64", "--include="+strings.Join(guestPackages, ","),
		"--keyring="+filepath.Join(tools, "usr/share/keyrings/debian-archive-keyring.gpg"),
		`--customize-hook=chroot "$1" sh -e <setup.sh`, guestRelease, "root")
	return err
}
