package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// socket speaks netlink one datagram at a time. The netlink libraries gather a
// whole dump before they return it, which takes hundreds of MiB on a busy node.
type socket struct {
	fd       int
	buf      []byte
	messages []syscall.NetlinkMessage
}

const nfgenmsgLen = 4

var native = binary.NativeEndian

func dial(protocol int) (*socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	return &socket{fd: fd, buf: make([]byte, 64<<10)}, nil
}

func (s *socket) close() { _ = unix.Close(s.fd) }

func (s *socket) send(messages []byte) error {
	return unix.Sendto(s.fd, messages, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}

// receive never waits: the kernel has answered by the time a call returns. The
// next call overwrites the messages.
func (s *socket) receive() ([]syscall.NetlinkMessage, error) {
	n, _, err := unix.Recvfrom(s.fd, s.buf, unix.MSG_DONTWAIT)
	if err != nil {
		return nil, err
	}
	s.messages = s.messages[:0]
	for rest := s.buf[:n]; len(rest) >= unix.NLMSG_HDRLEN; {
		size := int(native.Uint32(rest))
		if size < unix.NLMSG_HDRLEN || size > len(rest) {
			return nil, errors.New("truncated netlink message")
		}
		header := syscall.NlMsghdr{Type: native.Uint16(rest[4:])}
		s.messages = append(s.messages, syscall.NetlinkMessage{Header: header, Data: rest[unix.NLMSG_HDRLEN:size]})
		rest = rest[min(align(size), len(rest)):]
	}
	return s.messages, nil
}

// dump hands each entry's attributes to visit, which must not keep them.
func (s *socket) dump(request []byte, visit func(attrs []byte) error) error {
	return s.each(request, func(entry []byte) error { return visit(entry[min(nfgenmsgLen, len(entry)):]) })
}

// each hands every answer to a dump request to visit, which must not keep it.
func (s *socket) each(request []byte, visit func(entry []byte) error) error {
	if err := s.send(request); err != nil {
		return err
	}
	for {
		messages, err := s.receive()
		if err != nil {
			return err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				return errorIn(m)
			}
			if err := visit(m.Data); err != nil {
				return err
			}
		}
	}
}

// execute sends n requests and counts those that succeeded. Only failures are
// answered, and a flow that has ended by itself is no error.
func (s *socket) execute(requests []byte, n int) (int, error) {
	if err := s.send(requests); err != nil {
		return 0, err
	}
	var failure error
	for {
		messages, err := s.receive()
		if errors.Is(err, unix.EAGAIN) {
			return n, failure
		} else if err != nil {
			return 0, err
		}
		for _, m := range messages {
			n--
			if err := errorIn(m); !errors.Is(err, unix.ENOENT) {
				failure = err
			}
		}
	}
}

func errorIn(m syscall.NetlinkMessage) error {
	if len(m.Data) < 4 || native.Uint32(m.Data) == 0 {
		return nil
	}
	return unix.Errno(-int32(native.Uint32(m.Data)))
}

func appendMessage(b []byte, kind, flags uint16, family netfilter.ProtoFamily, attrs ...[]byte) []byte {
	start := len(b)
	b = native.AppendUint32(b, 0) // length
	b = native.AppendUint16(b, uint16(netfilter.NFSubsysCTNetlink)<<8|kind)
	b = native.AppendUint16(b, unix.NLM_F_REQUEST|flags)
	b = native.AppendUint64(b, 0) // sequence and port
	b = append(b, byte(family), unix.NFNETLINK_V0, 0, 0)
	for _, attr := range attrs {
		b = append(b, attr...)
		b = append(b, make([]byte, align(len(attr))-len(attr))...)
	}
	native.PutUint32(b[start:], uint32(len(b)-start))
	return b
}

func align(n int) int { return (n + unix.NLA_ALIGNTO - 1) &^ (unix.NLA_ALIGNTO - 1) }

// find returns one attribute with its header, or nil.
func find(attrs []byte, kind uint16) []byte {
	for len(attrs) >= unix.NLA_HDRLEN {
		size := int(native.Uint16(attrs))
		if size < unix.NLA_HDRLEN || size > len(attrs) {
			break
		}
		if native.Uint16(attrs[2:])&^(unix.NLA_F_NESTED|unix.NLA_F_NET_BYTEORDER) == kind {
			return attrs[:size]
		}
		attrs = attrs[min(align(size), len(attrs)):]
	}
	return nil
}

func value(attr []byte) []byte { return attr[min(unix.NLA_HDRLEN, len(attr)):] }
