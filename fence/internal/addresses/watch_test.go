package addresses

import (
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

func TestYieldsOnlyToARival(t *testing.T) {
	eachFamily(t, func(s *segment) {
		s.watchVIP()
		s.assertKept(s.vip)
		s.addToPeer(s.vip + s.single)
		s.awaitYield()
	})
}

func TestYieldsWhenTheLinkReturns(t *testing.T) {
	eachFamily(t, func(s *segment) {
		// A bridge that is down swallows what its port receives, and the host sees no change in its link.
		s.ip("-n peer link add wire type bridge")
		s.ip("-n peer link set eth0 master wire")
		s.watchVIP()
		s.addToPeer(s.vip + s.single)
		s.assertKept(s.vip)
		s.ip("-n peer link set eth0 nomaster")
		if took := s.awaitYield(); took > time.Second {
			s.Errorf("yielded after %v", took)
		} else {
			s.Logf("yielded after %v", took)
		}
	})
}

func TestYieldsWhenTheCarrierReturns(t *testing.T) {
	eachFamily(t, func(s *segment) {
		s.ip("-n peer link set eth0 down")
		s.watchVIP()
		s.addToPeer(s.vip + s.single)
		s.assertKept(s.vip)
		s.ip("-n peer link set eth0 up")
		s.Logf("yielded after %v", s.awaitYield())
	})
}

func TestKeepsAnAddressOlderThanThePod(t *testing.T) {
	eachFamily(t, func(s *segment) {
		s.add(s.vip + s.single)
		s.addToPeer(s.vip + s.single)
		w, _ := s.watcher()
		w.Note(s.pod())
		if s.assertKept(s.vip); s.watched() {
			s.Error("an address is watched")
		}
	})
}

func TestKeepsAnAddressThatWasAddedAgain(t *testing.T) {
	eachFamily(t, func(s *segment) {
		pod, stop := s.watchVIP()
		stop()
		time.Sleep(rounding)
		s.ip("addr del", s.vip+s.single, "dev lan")
		s.add(s.vip + s.single)
		s.addToPeer(s.vip + s.single)
		later, _ := s.watcher()
		later.Note(pod)
		s.await("the watch ends", func() bool { return !s.watched() })
		s.assertKept(s.vip)
	})
}

func TestKeepsAnAddressThatARouteHasComeToNeed(t *testing.T) {
	eachFamily(t, func(s *segment) {
		s.watchVIP()
		s.ip("route add default via", s.peer, "src", s.vip)
		s.addToPeer(s.vip + s.single)
		s.assertKept(s.vip)
		s.ip("route del default via", s.peer)
		s.awaitYield()
	})
}

func TestAMachineThatAnswersForTheHostIsNoRival(t *testing.T) {
	eachFamily(t, func(s *segment) {
		s.addToPeer(s.own + s.single)
		s.addToPeer(s.vip + s.single)
		s.watchVIP()
		s.assertKept(s.vip)
	})
}

func TestADiscoveryProxyIsNoRival(t *testing.T) {
	s := newSegment(t, ipv6)
	s.inPeer(func() error {
		for name, value := range map[string]string{"conf/all/forwarding": "1", "conf/eth0/proxy_ndp": "1", "neigh/eth0/proxy_delay": "0"} {
			if err := sandbox.Write("/proc/sys/net/ipv6/"+name, value); err != nil {
				return err
			}
		}
		return nil
	})
	s.ip("-n peer neigh add proxy", s.vip, "dev eth0")
	s.awaitLinkLocal()
	s.watchVIP()
	s.assertKept(s.vip)
}

func (s *segment) awaitLinkLocal() {
	s.await("the link-local addresses are usable", func() bool {
		return s.ip("-6 addr show lan scope link -tentative") != "" && s.ip("-n peer -6 addr show eth0 scope link -tentative") != ""
	})
}

func TestTheHostsOtherLinkIsNoRival(t *testing.T) {
	s := newSegment(t, ipv4)
	// The other link answers for the suspect alone, so only its hardware address shows that it is no rival.
	s.ip("-n peer link set eth0 netns 1")
	s.ip("link set eth0 up")
	s.must(sandbox.Write("/proc/sys/net/ipv4/conf/eth0/arp_ignore", "1"))
	s.ip("addr add", s.vip+s.single, "dev eth0")
	s.watchVIP()
	s.assertKept(s.vip)
}

func TestYieldsToAMachineThatDoesNotAnswerYet(t *testing.T) {
	vip, nobody := netip.MustParseAddr(ipv4.vip).AsSlice(), make([]byte, 4)
	for name, sender := range map[string][]byte{"announcement": vip, "duplicate probe": nobody} {
		t.Run("IPv4 "+name, func(t *testing.T) {
			s := newSegment(t, ipv4)
			s.watchVIP()
			s.assertKept(s.vip)
			s.inPeer(func() error {
				link, err := netlink.LinkByName("eth0")
				if err != nil {
					return err
				}
				fd, err := arp{}.open()
				if err != nil {
					return err
				}
				defer func() { _ = unix.Close(fd) }()
				packet := slices.Concat(arpHeader, []byte{arpRequest}, link.Attrs().HardwareAddr, sender, make([]byte, 6), vip)
				return unix.Sendto(fd, packet, 0, arpBroadcast(link.Attrs().Index))
			})
			s.awaitYield()
		})
	}
	t.Run("IPv6 duplicate probe", func(t *testing.T) {
		s := newSegment(t, ipv6)
		s.watchVIP()
		s.awaitLinkLocal()
		s.ip("-n peer addr add", s.vip+s.single, "dev eth0")
		s.awaitYield()
	})
}

func TestAThawEndsTheWatchAfterOneRound(t *testing.T) {
	eachFamily(t, func(s *segment) {
		pod, stop := s.watchVIP()
		s.held.Store(false)
		s.await("the watch ends", func() bool { return !s.watched() })
		s.addToPeer(s.vip + s.single)
		s.assertKept(s.vip)
		stop()
		// This pod is thawed before the first round, which still finds the rival.
		w, _ := s.watcher()
		w.Note(pod)
		s.awaitYield()
	})
}

func TestLaterProcessesWatchAKilledPodsAddress(t *testing.T) {
	eachFamily(t, func(s *segment) {
		_, stop := s.watchVIP()
		stop()
		s.killed.Store(true)
		s.held.Store(false)
		for range 2 {
			w, _ := s.watcher()
			w.Look()
		}
		s.assertKept(s.vip)
		s.addToPeer(s.vip + s.single)
		s.awaitYield()
	})
}

func TestTheWatchOnAKilledPodEnds(t *testing.T) {
	s := newSegment(t, ipv4)
	_, stop := s.watchVIP()
	s.killed.Store(true)
	s.held.Store(false)
	store := records{dir: s.dir, unsaved: map[string]record{}}
	var r record
	s.await("the end is stored", func() bool {
		for _, r = range store.load() {
			return r.Until != 0
		}
		return false
	})
	stop()
	if left := r.Until - clock(unix.CLOCK_BOOTTIME); left < 9*time.Minute || left > 10*time.Minute {
		t.Errorf("the watch ends in %v", left)
	}
	r.Until -= linger
	s.must(store.save(r))
	s.addToPeer(s.vip + s.single)
	w, _ := s.watcher()
	w.Look()
	s.await("the watch ends", func() bool { return !s.watched() })
	s.assertKept(s.vip)
}

func TestYieldsWithoutARunFolder(t *testing.T) {
	s := newSegment(t, ipv4)
	s.dir += "/file"
	s.must(os.WriteFile(s.dir, nil, 0o600))
	pod := s.pod()
	s.add(s.vip + s.single)
	s.addToPeer(s.vip + s.single)
	w, _ := s.watcher()
	w.Note(pod)
	s.awaitYield()
}

func TestRecordsOfThisVersionOpen(t *testing.T) {
	store := records{dir: t.TempDir()}
	const rest = `"suspects":[{"link":2,"prefix":"192.0.2.100/32","stamp":900}],"untilNs":5}`
	for name, text := range map[string]string{
		"addresses-a-7.json": `{"version":1,"pod":{"uid":"a","mains":[{"pid":3,"start":7}]},` + rest,
		"addresses-b-7.json": `{"version":2,"pod":{"uid":"b","mains":[{"pid":3,"start":7}]},` + rest,
		"addresses-c-7.json": `{"version":1,"pod":{"uid":"c"},` + rest,
		"addresses-d-7.json": `{"version":1,`,
	} {
		if err := os.WriteFile(store.dir+"/"+name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	all, want := store.load(), []address{{2, netip.MustParsePrefix("192.0.2.100/32"), 900}}
	if r := all["addresses-a-7.json"]; len(all) != 1 || r.Until != 5 || !slices.Equal(r.Suspects, want) {
		t.Errorf("loaded %+v", all)
	}
}
