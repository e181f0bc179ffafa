package lab

import (
	"context"
	"errors"
	"net/netip"
	"os"
)

// nvmeHost names a second guest. Linux's NVMe target is in the kernel, and the machine's may lack it.
const nvmeHost = "storage-nvme"

const nvmePort = 4420

const nvmeTarget = `modprobe -a nbd nvmet_tcp
mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
device=$(nbd-client "$1" -name "$2" | sed -n 's/^Connected //p')
cd /sys/kernel/config/nvmet
mkdir "subsystems/$3" "subsystems/$3/namespaces/1"
echo 1 >"subsystems/$3/attr_allow_any_host"
printf %s "$device" >"subsystems/$3/namespaces/1/device_path"
echo 1 >"subsystems/$3/namespaces/1/enable"
if mkdir ports/1; then
  echo tcp >ports/1/addr_trtype
  echo ipv4 >ports/1/addr_adrfam
  echo "${4%:*}" >ports/1/addr_traddr
  echo "${4#*:}" >ports/1/addr_trsvcid
fi
ln -s "$PWD/subsystems/$3" ports/1/subsystems/`

// ServeNVMe offers a file of the folder over NVMe/TCP, as a subsystem of its own. The
// target is a further host, which has the file from this one over NBD.
func (s *Storage) ServeNVMe(ctx context.Context, file string) (target netip.AddrPort, nqn string, err error) {
	if err := s.ServeNBD(ctx); err != nil {
		return target, "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.cluster.Node(nvmeHost)
	if n == nil {
		if n, err = s.cluster.newNode(NodeSpec{Name: nvmeHost, Guest: true}); err != nil {
			return target, "", err
		}
		if err := n.PowerOn(ctx); err != nil {
			return target, "", err
		}
	}
	target, nqn = netip.AddrPortFrom(n.IP(), nvmePort), "nqn.2026-01.dev.picket.lab:"+file
	_, err = n.Run(ctx, "sh", "-ec", nvmeTarget, "sh", s.IP().String(), file, nqn, target.String())
	return target, nqn, err
}

func (s *Storage) closeNVMe() error {
	n := s.cluster.Node(nvmeHost)
	if n == nil {
		return nil
	}
	return errors.Join(s.cluster.removeHost(n), os.RemoveAll(diskOf(nvmeHost)))
}
