package lab

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// DropKubeletConnections drops every packet of the API connections that the node's kubelet has
// open now, until undo is called. New connections work, and so do those of other processes.
func (n *Node) DropKubeletConnections(ctx context.Context) (undo func() error, err error) {
	ports, err := n.kubeletPorts()
	if err != nil {
		return nil, err
	}
	if len(ports) == 0 {
		return nil, fmt.Errorf("the kubelet of %s has no connection to the API", n.Name)
	}
	// The rules are at the apiserver's end, so the node sees only silence.
	server, table := n.apiServer(), "ip lab-"+n.Name
	_, err = server.Run(ctx, "nft", fmt.Sprintf(`add table %[1]s
add chain %[1]s from-kubelet { type filter hook input priority 0; }
add chain %[1]s to-kubelet { type filter hook output priority 0; }
add rule %[1]s from-kubelet ip saddr %[2]s tcp sport { %[3]s } drop
add rule %[1]s to-kubelet ip daddr %[2]s tcp dport { %[3]s } drop`, table, n.IP(), strings.Join(ports, ", ")))
	return func() error {
		_, err := server.Run(ctx, "nft", "delete table "+table)
		return err
	}, err
}

// kubeletPorts lists the local ports of the kubelet's connections to its apiserver.
func (n *Node) kubeletPorts() (ports []string, err error) {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.PID(Kubelet)))
	if err != nil {
		return nil, err
	}
	open := map[string]bool{}
	for _, file := range files {
		if target, err := os.Readlink(file); err == nil {
			open[target] = true
		}
	}
	err = n.inNetwork(func() error {
		sockets, err := netlink.SocketDiagTCP(unix.AF_INET)
		for _, socket := range sockets {
			remote := net.TCPAddr{IP: socket.ID.Destination, Port: int(socket.ID.DestinationPort)}
			if open[fmt.Sprintf("socket:[%d]", socket.INode)] && remote.String() == n.apiServer().apiAddr() {
				ports = append(ports, fmt.Sprint(socket.ID.SourcePort))
			}
		}
		return err
	})
	return ports, err
}
