package gossip

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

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
