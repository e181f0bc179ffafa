package transport

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/network"
)

// forceTick is how often the calls of a filesystem are ended while it is being synced.
const forceTick = 10 * time.Millisecond

func (t *Tracer) nfs(m *mountinfo.Info, device Device, o options) (Transport, error) {
	// The kernel leaves the port out if it is the usual one, and gives 0 until it has asked for it.
	lane, err := laneTo(o["addr"], cmp.Or(strings.TrimLeft(o["port"], "0"), "2049"))
	found := Transport{Queues: []Queue{{Kind: NFS, Object: t.host.backingInfo(device)}}, Lanes: []network.Lane{lane}}
	statistics := t.host.nfsStatistics(m.Mountpoint)
	_, layout, _ := strings.Cut(statistics, "pnfs=")
	connections, _ := strconv.Atoi(o["nconnect"]) // The kernel leaves it out if it is one.
	switch {
	case !strings.HasPrefix(o["proto"], "tcp"):
		err = fmt.Errorf("NFS over %s cannot be sealed", o["proto"])
	case layout != "" && !strings.HasPrefix(layout, "not configured"):
		err = errors.New("with pNFS it writes to servers that the mount does not name")
	case o.has("max_connect") || strings.Count(statistics, "\txprt:") > max(connections, 1):
		err = errors.New("with session trunking it writes to addresses that the mount does not name")
	}
	return found, err
}

// nfsStatistics returns the kernel's statistics of one mount.
func (h host) nfsStatistics(point string) string {
	_, own, _ := strings.Cut(h.read("/proc/1/mountstats"), " mounted on "+strings.ReplaceAll(point, " ", `\040`)+" with fstype nfs")
	own, _, _ = strings.Cut(own, "\ndevice ")
	return own
}

// hiddenNFS objects to a filesystem of the same server that the host has not mounted. The
// kernel makes one when a pod crosses into another export, and nothing here can name it.
func (h host) hiddenNFS(device string) error {
	mounts, err := ReadMounts(h.path("/proc/1/mountinfo"))
	if err != nil {
		return err
	}
	servers := map[string]string{}
	for line := range strings.Lines(h.read("/proc/1/net/nfsfs/volumes")) {
		if fields := strings.Fields(line); len(fields) > 3 {
			servers[fields[3]] = fields[1]
		}
	}
	for other, server := range servers {
		isMounted := func(m *mountinfo.Info) bool { return Device{uint32(m.Major), uint32(m.Minor)}.String() == other }
		if server == servers[device] && !slices.ContainsFunc(mounts, isMounted) {
			return fmt.Errorf("its server has another filesystem on this node, %s, which the host has not mounted", other)
		}
	}
	return nil
}

// pageEvents returns how often pages of the filesystem were dirtied, and how often written.
func (h host) pageEvents(point string) []string {
	const updatePage, writePage, writePages = 7, 10, 11
	_, line, _ := strings.Cut(h.nfsStatistics(point), "\tevents:")
	events := strings.Fields(line)
	if len(events) <= writePages {
		return nil
	}
	return []string{events[updatePage], events[writePage], events[writePages]}
}

// failNFS has the kernel write every dirty page while it ends each call, which drops the
// page. A forced unmount alone would end only the calls of that moment. The proof is a
// sync that finds nothing to write.
func (h host) failNFS(q Queue, pin *Pin) error {
	switch {
	case !h.exists(q.Object):
		return nil
	case pin == nil:
		return errors.New("it has been unmounted, and the kernel is still trying to write it out")
	}
	for range 3 {
		before := h.pageEvents(pin.point)
		if before == nil {
			return errors.New("the kernel has no statistics of its mount")
		}
		if err := syncAndEndCalls(pin); err != nil {
			return err
		}
		if slices.Equal(h.pageEvents(pin.point), before) {
			return errors.Join(pin.force(), h.hiddenNFS(path.Base(q.Object.Path)))
		}
	}
	return errors.New("it still has dirty pages")
}

func syncAndEndCalls(pin *Pin) error {
	// A sync that nothing can end would make this process unkillable.
	if err := pin.force(); err != nil {
		return err
	}
	// syncfs needs an open file, which needs the server. A remount that changes nothing syncs too.
	config, err := unix.Fspick(pin.fd, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return fmt.Errorf("remount: %w", err)
	}
	defer func() { _ = unix.Close(config) }()
	synced := make(chan error, 1)
	go func() { synced <- unix.FsconfigReconfigure(config) }()
	for {
		select {
		case err := <-synced:
			// Any other failure comes after the sync, from the questions that the server does not answer.
			if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.EBUSY) {
				return fmt.Errorf("remount: %w", err)
			}
			return nil
		case <-time.After(forceTick):
			_ = pin.force() // It has worked once, and the sync must end whatever it says.
		}
	}
}
