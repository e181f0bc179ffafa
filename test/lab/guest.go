package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/picket-dev/picket/test/internal/host"
	"github.com/picket-dev/picket/test/internal/network"
	"github.com/picket-dev/picket/test/internal/remote"
	"github.com/picket-dev/picket/test/programs"
)

// A guest node is a host in the switch's namespace that runs nothing but QEMU. The lab
// reaches the guest from the switch's own address, which no fault touches.

// guestModules are loaded before the node joins, because loading one stalls the whole guest.
const guestModules = `9p 9pnet_virtio overlay veth tcp_diag nf_conntrack_netlink nft_compat nft_chain_nat nft_ct
xt_comment xt_conntrack xt_mark xt_nat xt_tcpudp xt_addrtype xt_nfacct xt_MASQUERADE ipt_REJECT
iscsi_tcp sd_mod nfsv4 xfs loop`

// guestSetup gives the guest the lab's folder, and keeps its logs and settings where a host's are.
const guestSetup = `modprobe -a $1
mkdir -p "$2" ` + configDir + `
mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144 lab "$2"
mount --bind "$3/var/log" /var/log
mount --bind "$3` + configDir + `" ` + configDir

// Without no_timer_check, a busy machine can make the kernel give up on its timer, and
// without tsc=reliable on its only cheap clock.
const guestKernelFlags = "root=/dev/vda rw rootfstype=ext4 console=ttyS0 quiet panic=-1 net.ifnames=0 " +
	"no_timer_check tsc=reliable cryptomgr.notests mitigations=off init_on_alloc=0 audit=0 nowatchdog"

// bootGuest powers the guest on, and waits until it runs commands.
func (n *Node) bootGuest(ctx context.Context) error {
	c := n.cluster
	qemu, env, err := n.prepareGuest(ctx)
	if err != nil {
		return fmt.Errorf("prepare %s: %w", n.Name, err)
	}
	if err := c.net.PlugTap(n.Name); err != nil {
		return err
	}
	spec := c.site.spec(n.Name, string(uuid.NewUUID()), c.net.Path())
	spec.Env = append(spec.Env, env)
	h, err := host.Boot(spec)
	if err != nil {
		return errors.Join(err, c.net.Unplug(n.Name))
	}
	n.host.Store(h)
	machine, err := h.Spawn("console", qemu...)
	if err != nil {
		return err
	}
	if err := Until(ctx, n.Name+" to boot", func() error {
		if !machine.Running() {
			return Fatal(errors.New("QEMU has ended, and console.log says why"))
		}
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := n.ReadFile(ctx, "/proc/uptime")
		return err
	}); err != nil {
		return err
	}
	if _, err := n.Run(ctx, "sh", "-ec", guestSetup, "sh", guestModules, stateDir, diskOf(n.Name)); err != nil {
		return err
	}
	// The witness holds the times of both clocks, and the emulated one starts up to a second off.
	_, err = n.ask(ctx, remote.Request{SetClock: time.Now()})
	return err
}

// prepareGuest makes the guest's disks, and returns QEMU's command line and a variable for it.
func (n *Node) prepareGuest(ctx context.Context) (argv []string, env string, err error) {
	system, err := programs.Guest(ctx)
	if err != nil {
		return nil, "", err
	}
	if argv, env, err = programs.QEMU(ctx); err != nil {
		return nil, "", err
	}
	disk := diskOf(n.Name)
	root, tools := disk+"/root.qcow2", disk+"/tools.img"
	if _, err := os.Stat(root); err != nil {
		if err := errors.Join(os.MkdirAll(disk+configDir, 0o755), n.packTools(ctx, tools)); err != nil {
			return nil, "", err
		}
		if err := runProgram(ctx, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", system.Disk, root); err != nil {
			return nil, "", err
		}
	}
	flags := fmt.Sprintf("%s systemd.hostname=%s lab.slot=%d lab.dualstack=%t", guestKernelFlags, n.Name, n.place(), n.cluster.config.DualStack)
	return append(argv,
		"-m", "2048", "-smp", "2", "-serial", "file:/dev/stdout",
		"-kernel", system.Kernel, "-initrd", system.Initramfs, "-append", flags,
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file="+root,
		"-drive", "if=virtio,format=raw,readonly=on,file="+tools,
		"-virtfs", "local,mount_tag=lab,security_model=none,multidevs=remap,path="+stateDir,
		"-netdev", "tap,id=cable,script=no,downscript=no,ifname="+n.Name,
		"-device", "virtio-net-pci,netdev=cable,romfile=,mac="+network.HardwareAddr(n.place()).String(),
		"-device", "virtio-rng-pci",
	), env, nil
}

// packTools makes a disk of the programs that the guest does not have from Debian.
func (n *Node) packTools(ctx context.Context, image string) error {
	dir, err := os.MkdirTemp(stateDir, "tools-")
	if err != nil {
		return err
	}
	for _, name := range []string{"guestlink", "workload", string(Kubelet), string(KubeProxy)} {
		content, err := os.ReadFile(n.cluster.site.program(name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(dir+"/"+name, content, 0o755); err != nil {
			return err
		}
	}
	return errors.Join(runProgram(ctx, "mkfs.ext4", "-q", "-O", "^has_journal", "-d", dir, image, "512M"), os.RemoveAll(dir))
}

func runProgram(ctx context.Context, name string, args ...string) error {
	path, err := programs.Path(ctx, name)
	if err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, path, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, out)
	}
	return nil
}

func (n *Node) guestAddr() string { return fmt.Sprintf("%s:%d", n.IP(), remote.Port) }

// inward turns a command line for the node into one for its host. A guest's program then
// has a stand-in there, which carries its output and whose end kills it.
func (n *Node) inward(argv []string) []string {
	if !n.Guest {
		return argv
	}
	return slices.Concat([]string{"guestlink", "run", n.guestAddr()}, argv)
}

// ask sends a request to the guest, and returns its standard output.
func (n *Node) ask(ctx context.Context, request remote.Request) ([]byte, error) {
	if _, err := n.running(); err != nil {
		return nil, err
	}
	conn, err := n.cluster.net.Dial(ctx, "tcp", n.guestAddr())
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	err = remote.Call(ctx, conn, request, &stdout, &stderr)
	if err != nil && len(request.Run) > 0 {
		err = fmt.Errorf("%s: %s: %w: %s", n.Name, strings.Join(request.Run, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.Bytes(), err
}

// listenInGuest returns a listener on the switch, to which the guest relays a Unix socket.
func (n *Node) listenInGuest(ctx context.Context, path string) (net.Listener, error) {
	listener, err := n.cluster.net.Listen(n.cluster.net.Addr().String() + ":0")
	if err != nil {
		return nil, err
	}
	if _, err := n.ask(ctx, remote.Request{Relay: &remote.Relay{Socket: path, To: listener.Addr().String()}}); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// saveGuestLogs adds what only the guest has to /var/log, which the machine sees.
func (n *Node) saveGuestLogs() error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	_, err := n.Run(ctx, "sh", "-ec", `cd /var/log
dmesg --time-format=iso >kernel.log
journalctl --no-pager --output=short-precise >journal.log
mkdir -p run-picket
for log in /run/picket/*.log; do [ ! -f "$log" ] || cp "$log" run-picket; done`)
	return err
}
