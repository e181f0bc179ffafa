package transport

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/picket-dev/picket/fence/internal/network"
)

// smb seals the kernel's client towards any address, because it looks the server's name up
// again when it reconnects, follows referrals, and may open further channels.
func smb(o options) (Transport, error) {
	found := Transport{Queues: []Queue{{Kind: SMB, Group: "the kernel's SMB client", Lingers: true}}}
	port, err := strconv.ParseUint(cmp.Or(o["port"], "445"), 10, 16)
	// With no port given, the client falls back from 445 to 139.
	found.Lanes = union([]network.Lane{{Port: 445}, {Port: 139}}, []network.Lane{{Port: uint16(port)}})
	if o.has("rdma") {
		err = errors.New("SMB Direct bypasses the packet filter")
	}
	return found, err
}

// failSMB only waits. The client's requests fail by themselves once its socket is gone, but it
// keeps the pages dirty until the kubelet's unmount, and does not say which mount has them.
func (h host) failSMB() error {
	if len(h.list(backingInfos, "cifs-*")) > 0 {
		return errors.New("the node still has an SMB filesystem")
	}
	return nil
}
