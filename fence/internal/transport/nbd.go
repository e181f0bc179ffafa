package transport

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/network"
	"github.com/picket-dev/picket/fence/internal/proc"
)

// kernelNBD is the group of the devices whose sockets only the kernel holds, as after
// nbd-client has exited. Nothing says which socket is whose, so they fail together.
const kernelNBD = "the kernel's NBD sockets"

// From linux/nbd-netlink.h.
const (
	nbdDisconnect = 2
	nbdAttrIndex  = 1
)

// nbdDoIt is the ioctl in which a client of the older kind waits, as /proc shows it.
const nbdDoIt = "0xab03"

func (t *Tracer) nbd(dir string) (Transport, error) {
	// This attribute exists for as long as the device is set up.
	q := Queue{Kind: NBD, Object: t.host.object(dir, "pid"), Name: strings.TrimPrefix(path.Base(dir), "nbd")}
	if q.Object.Inode == 0 {
		return Transport{}, nil
	}
	if pid := t.nbdClient(dir); pid != 0 {
		// A successor of such a client can take the device over, until it has been closed.
		q.Lingers = true
		found := Transport{Queues: []Queue{q}, Clients: family(pid)}
		if call := strings.Fields(host("/proc").read(t.host.read(dir, "pid"), "syscall")); len(call) > 2 && call[2] == nbdDoIt {
			return found, errors.New("its NBD client does not use netlink, so stopping that client would end the device")
		}
		return found, nil
	}
	q.Group = kernelNBD
	return Transport{Queues: []Queue{q}}, nil
}

// nbdClient returns the process that set the device up, such as rbd-nbd, if it still
// serves the device. Its ID alone may have gone to another process since.
func (t *Tracer) nbdClient(dir string) (pid int) {
	thread := t.host.read(dir, "pid")
	_, status, _ := strings.Cut(host("/proc").read(thread, "status"), "\nTgid:")
	if _, err := fmt.Sscan(status, &pid); err != nil {
		return 0
	}
	for _, target := range proc.Files(pid) {
		if target == "/dev/"+path.Base(dir) {
			return pid
		}
	}
	return 0
}

// kernelNBDLanes finds the sockets that no process holds. They are taken
// for NBD's only if there are as many as the devices have connections.
func (t *Tracer) kernelNBDLanes() (lanes []network.Lane, err error) {
	const disks = "/sys/block"
	want := 0
	for _, name := range t.host.list(disks, "nbd*") {
		if dir := path.Join(disks, name); t.host.read(dir, "pid") != "" && t.nbdClient(dir) == 0 {
			want += len(t.host.list(path.Join(dir, "mq"), "*"))
		}
	}
	found, err := t.kernelConnections()
	if err == nil && len(found) != want {
		err = fmt.Errorf("the kernel holds %d sockets for %d NBD connections, so its own %w", len(found), want, ErrUnseen)
	}
	for _, c := range found {
		lanes = union(lanes, []network.Lane{{To: c.Remote.Addr(), Port: c.Remote.Port()}})
	}
	return lanes, err
}

// failNBD disconnects the device, which then fails every request.
func (h host) failNBD(q Queue) error {
	if !h.exists(q.Object) {
		return nil
	}
	index, err := strconv.ParseUint(q.Name, 10, 32)
	if err != nil {
		return err
	}
	nbd, err := netlink.GenlFamilyGet("nbd")
	if err != nil {
		return err
	}
	request := nl.NewNetlinkRequest(int(nbd.ID), unix.NLM_F_ACK)
	request.AddRawData([]byte{nbdDisconnect, byte(nbd.Version), 0, 0})
	request.AddRawData(nl.NewRtAttr(nbdAttrIndex, nl.Uint32Attr(uint32(index))).Serialize())
	if _, err := request.Execute(unix.NETLINK_GENERIC, 0); err != nil {
		return fmt.Errorf("disconnect nbd%d: %w", index, err)
	}
	if q.Lingers && h.exists(q.Object) {
		return errors.New("nbd" + q.Name + " is still open")
	}
	return h.idle(path.Dir(q.Object.Path))
}
