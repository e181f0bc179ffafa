package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// From linux/inet_diag.h and net/tcp_states.h.
const (
	// Offsets in inet_diag_msg.
	diagState  = 1
	diagCookie = 44
	cookieLen  = 8

	tcpTimeWait = 6
	tcpListen   = 10
)

// dial opens a netlink socket in the namespace.
func (n *Namespace) dial(protocol int) (s *socket, err error) {
	err = n.within(func() (err error) {
		s, err = dial(protocol)
		return err
	})
	return s, err
}

// destroy aborts the socket of a connection, if there is one. Its owner gets
// ECONNABORTED, also in a read or a connect that is under way.
//
// Where no connection matches, the kernel's look-up settles for a listener on the
// local port. So the socket is inspected first, and then named by its cookie.
func (s *socket) destroy(c connection) error {
	anyCookie := native.AppendUint64(nil, math.MaxUint64)
	if err := s.send(diagRequest(unix.SOCK_DIAG_BY_FAMILY, c, anyCookie)); err != nil {
		return err
	}
	messages, err := s.receive()
	switch {
	case err != nil:
		return err
	case len(messages) != 1:
		return fmt.Errorf("%d answers about one socket", len(messages))
	case messages[0].Header.Type == unix.NLMSG_ERROR:
		if err := errorIn(messages[0]); !errors.Is(err, unix.ENOENT) {
			return err
		}
		return nil
	}
	found := messages[0].Data
	if len(found) < diagCookie+cookieLen || found[diagState] == tcpListen || found[diagState] == tcpTimeWait {
		return nil
	}
	if _, err := s.execute(diagRequest(unix.SOCK_DESTROY, c, found[diagCookie:][:cookieLen]), 1); !errors.Is(err, unix.ESTALE) {
		return err
	}
	return nil
}

// diagRequest builds an inet_diag_req_v2. One for IPv4 also finds an IPv6 socket
// that is connected to a mapped address.
func diagRequest(kind uint16, c connection, cookie []byte) []byte {
	family := byte(unix.AF_INET6)
	if c.local.Addr().Is4() {
		family = unix.AF_INET
	}
	b := native.AppendUint32(make([]byte, 0, 72), 0) // length
	b = native.AppendUint16(b, kind)
	b = native.AppendUint16(b, unix.NLM_F_REQUEST)
	b = native.AppendUint64(b, 0) // sequence and port
	b = append(b, family, unix.IPPROTO_TCP, 0, 0)
	b = native.AppendUint32(b, math.MaxUint32) // any state
	b = binary.BigEndian.AppendUint16(b, c.local.Port())
	b = binary.BigEndian.AppendUint16(b, c.remote.Port())
	var addrs [32]byte
	copy(addrs[:16], c.local.Addr().AsSlice())
	copy(addrs[16:], c.remote.Addr().AsSlice())
	b = append(b, addrs[:]...)
	b = native.AppendUint32(b, 0) // any interface
	b = append(b, cookie...)
	native.PutUint32(b, uint32(len(b)))
	return b
}
