package gossip

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
	"unsafe"

	"github.com/hashicorp/memberlist"
	"golang.org/x/sys/unix"
)

const socketBuffer = 2 << 20

// sockets is memberlist's transport. Unlike the stock one, it never waits to send a datagram, dials
// from the advertised address, and gives up its dials on shutdown.
type sockets struct {
	addr    netip.AddrPort
	udp     *net.UDPConn
	raw     syscall.RawConn
	tcp     *net.TCPListener
	packets chan *memberlist.Packet
	streams chan net.Conn
	open    context.Context
	close   context.CancelFunc
}

func listen(addr netip.AddrPort) (memberlist.Transport, error) {
	s := &sockets{addr: addr, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
	var err error
	if s.tcp, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr)); err != nil {
		return nil, explainListen(addr, err)
	}
	if s.udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr)); err != nil {
		return nil, errors.Join(explainListen(addr, err), s.tcp.Close())
	}
	if s.raw, err = s.udp.SyscallConn(); err != nil {
		return nil, errors.Join(err, s.tcp.Close(), s.udp.Close())
	}
	// Best effort. Datagrams that wait for a dead neighbour's ARP reply take up the send buffer.
	_, _ = s.udp.SetReadBuffer(socketBuffer), s.udp.SetWriteBuffer(socketBuffer)
	s.open, s.close = context.WithCancel(context.Background())
	go s.read()
	go s.accept()
	return s, nil
}

func explainListen(addr netip.AddrPort, err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("port %d is taken, by another agent or another program: %w", addr.Port(), err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%v is not an address of this host: %w", addr.Addr(), err)
	}
	return err
}

func (s *sockets) read() {
	buf := make([]byte, 1<<16)
	var n int
	var from netip.AddrPort
	var err error
	receive := func(fd uintptr) (done bool) {
		n, from, err = receiveDatagram(fd, buf)
		return !errors.Is(err, syscall.EAGAIN)
	}
	for s.open.Err() == nil {
		if s.raw.Read(receive) != nil || err != nil {
			s.pause()
		} else if n > 0 {
			select {
			case s.packets <- &memberlist.Packet{Buf: bytes.Clone(buf[:n]), From: net.UDPAddrFromAddrPort(from), Timestamp: time.Now()}:
			case <-s.open.Done():
			}
		}
	}
}

func (s *sockets) accept() {
	for s.open.Err() == nil {
		conn, err := s.tcp.Accept()
		if err != nil {
			s.pause()
			continue
		}
		select {
		case s.streams <- conn:
		case <-s.open.Done():
			_ = conn.Close()
		}
	}
}

// pause keeps an error that lasts, such as running out of descriptors, from spinning a loop.
func (s *sockets) pause() {
	select {
	case <-time.After(20 * time.Millisecond):
	case <-s.open.Done():
	}
}

func (s *sockets) WriteTo(b []byte, addr string) (time.Time, error) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil {
		return time.Time{}, err
	}
	// The socket is non-blocking: a full buffer is an error here, where package net would wait.
	if closed := s.raw.Control(func(fd uintptr) { err = sendDatagram(fd, b, to) }); closed != nil {
		return time.Time{}, closed
	}
	if err != nil {
		// memberlist suspects a peer after a failed send only if the error has this shape.
		return time.Time{}, &net.OpError{Op: "write", Net: "udp", Addr: net.UDPAddrFromAddrPort(to), Err: os.NewSyscallError("sendto", err)}
	}
	return time.Now(), nil
}

func (s *sockets) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	d := net.Dialer{Timeout: timeout, LocalAddr: &net.TCPAddr{IP: s.addr.Addr().AsSlice()}}
	return d.DialContext(s.open, "tcp", addr)
}

func (s *sockets) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return s.addr.Addr().AsSlice(), int(s.addr.Port()), nil
}

func (s *sockets) PacketCh() <-chan *memberlist.Packet { return s.packets }
func (s *sockets) StreamCh() <-chan net.Conn           { return s.streams }

func (s *sockets) Shutdown() error {
	s.close()
	return errors.Join(s.tcp.Close(), s.udp.Close())
}

// These system calls are raw: on a non-blocking socket they never wait, and an ordinary one
// wakes the runtime's monitor thread, which costs an idle agent more than the datagram does.

// sockaddr holds a sockaddr_in or a sockaddr_in6.
type sockaddr [unix.SizeofSockaddrInet6]byte

func toSockaddr(a netip.AddrPort) (sa sockaddr) {
	binary.BigEndian.PutUint16(sa[2:], a.Port())
	if a.Addr().Is4() {
		binary.NativeEndian.PutUint16(sa[:], unix.AF_INET)
		copy(sa[4:], a.Addr().AsSlice())
	} else {
		binary.NativeEndian.PutUint16(sa[:], unix.AF_INET6)
		copy(sa[8:], a.Addr().AsSlice())
	}
	return sa
}

func (sa *sockaddr) addrPort() netip.AddrPort {
	port := binary.BigEndian.Uint16(sa[2:])
	if binary.NativeEndian.Uint16(sa[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sa[4:])), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(sa[8:])), port)
}

func sendDatagram(fd uintptr, b []byte, to netip.AddrPort) error {
	sa := toSockaddr(to)
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)),
		unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(&sa)), uintptr(len(sa)))
	if errno != 0 {
		return errno
	}
	return nil
}

func receiveDatagram(fd uintptr, b []byte) (int, netip.AddrPort, error) {
	var sa sockaddr
	size := uint32(len(sa))
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)),
		unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(&sa)), uintptr(unsafe.Pointer(&size)))
	if errno != 0 {
		return 0, netip.AddrPort{}, errno
	}
	return int(n), sa.addrPort(), nil
}
