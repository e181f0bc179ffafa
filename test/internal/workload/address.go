package main

import (
	"log"

	"github.com/vishvananda/netlink"
)

// takeAddress adds an address to eth0, as the holder of a virtual IP does, and returns the
// function that removes it. An empty address means none.
func takeAddress(prefix string) (giveUp func(), err error) {
	if prefix == "" {
		return func() {}, nil
	}
	addr, err := netlink.ParseAddr(prefix)
	if err != nil {
		return nil, err
	}
	link, err := netlink.LinkByName("eth0")
	if err != nil {
		return nil, err
	}
	return func() {
		if err := netlink.AddrDel(link, addr); err != nil {
			log.Print(err)
		}
	}, netlink.AddrReplace(link, addr)
}
