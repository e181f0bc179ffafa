package addresses

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netns"

	"github.com/picket-dev/picket/fence/internal/proc"
	"github.com/picket-dev/picket/test/sandbox"
)

// The first thread cannot end, so inPeer would leave it, and with it PID 1, in the peer's namespace.
func init() { runtime.LockOSThread() }

// TestMain runs all tests in a sandbox, whose network namespace plays the host's.
func TestMain(m *testing.M) {
	var err error
	if os.Geteuid() == 0 && !sandbox.Inside() {
		err = sandbox.Run(context.Background(), sandbox.Options{Args: os.Args[1:], Env: os.Environ(), Output: os.Stdout, Controllers: []string{"pids"}})
	} else if err = sandbox.Enter(); err == nil {
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// family has the addresses of a test. IPv6 addresses skip duplicate detection, as keepalived's do.
type family struct{ name, own, peer, vip, single, subnet, flags string }

var (
	ipv4 = family{"IPv4", "192.0.2.1", "192.0.2.2", "192.0.2.100", "/32", "/24", ""}
	ipv6 = family{"IPv6", "2001:db8::1", "2001:db8::2", "2001:db8::100", "/128", "/64", "nodad"}
)

// segment is the host's link "lan", and its other end "eth0" in the namespace "peer".
type segment struct {
	*testing.T
	family
	dir          string
	held, killed atomic.Bool
}

func eachFamily(t *testing.T, test func(*segment)) {
	for _, f := range []family{ipv4, ipv6} {
		t.Run(f.name, func(t *testing.T) { test(newSegment(t, f)) })
	}
}

func newSegment(t *testing.T, f family) *segment {
	if _, err := exec.LookPath("ip"); err != nil || !sandbox.Inside() {
		sandbox.Lacks(t, "root and iproute2")
	}
	s := &segment{T: t, family: f, dir: t.TempDir()}
	s.held.Store(true)
	s.ip("netns add peer")
	t.Cleanup(func() { s.ip("netns del peer") })
	s.ip("link add lan type veth peer name eth0 netns peer")
	t.Cleanup(func() { s.ip("link del lan") })
	s.ip("link set lan up")
	s.ip("-n peer link set eth0 up")
	s.add(s.own + s.subnet)
	s.addToPeer(s.peer + s.subnet)
	return s
}

func (s *segment) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *segment) ip(words ...string) string {
	s.Helper()
	out, err := exec.Command("ip", strings.Fields(strings.Join(words, " "))...).CombinedOutput()
	if err != nil {
		s.Fatalf("ip %v: %v: %s", words, err, out)
	}
	return string(out)
}

func (s *segment) add(prefix string)       { s.ip("addr add", prefix, "dev lan", s.flags) }
func (s *segment) addToPeer(prefix string) { s.ip("-n peer addr add", prefix, "dev eth0", s.flags) }
func (s *segment) has(ip string) bool      { return strings.Contains(s.ip("addr show lan"), " "+ip+"/") }

// inPeer runs a function on a thread that is in the peer's namespace, and that ends with it.
func (s *segment) inPeer(do func() error) {
	s.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		ns, err := netns.GetFromName("peer")
		if err == nil {
			defer func() { _ = ns.Close() }()
			if err = netns.Set(ns); err == nil {
				err = do()
			}
		}
		done <- err
	}()
	s.must(<-done)
}

// pod starts a process that is clearly younger than what came before, and older than what follows.
func (s *segment) pod() Pod {
	time.Sleep(4 * rounding)
	cmd := exec.Command("sleep", "600")
	s.must(cmd.Start())
	s.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	main, _ := proc.Find(cmd.Process.Pid)
	time.Sleep(4 * rounding)
	return Pod{UID: "pod", Mains: []proc.Process{main}}
}

func (s *segment) watcher() (w *Watcher, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	w = NewWatcher(ctx, Config{
		RunDir: s.dir, Logger: slog.New(slog.NewTextHandler(s.Output(), nil)),
		Survived: func([]proc.Process) bool { return !s.killed.Load() },
		Held: func() ([]string, error) {
			if s.held.Load() {
				return []string{"pod"}, nil
			}
			return nil, nil
		},
	})
	stop = func() { cancel(); <-w.Stopped }
	s.Cleanup(stop)
	return w, stop
}

// watchVIP has a pod add the virtual address, and be stopped.
func (s *segment) watchVIP() (pod Pod, stop func()) {
	pod = s.pod()
	s.add(s.vip + s.single)
	w, stop := s.watcher()
	w.Note(pod)
	s.await("the suspect is stored", s.watched)
	return pod, stop
}

func (s *segment) watched() bool {
	names, err := filepath.Glob(s.dir + "/addresses-*")
	s.must(err)
	return len(names) > 0
}

func (s *segment) await(what string, done func() bool) time.Duration {
	s.Helper()
	start := time.Now()
	for !done() {
		if time.Sleep(20 * time.Millisecond); time.Since(start) > 20*time.Second {
			s.Fatal("timed out waiting until " + what)
		}
	}
	return time.Since(start)
}

func (s *segment) awaitYield() time.Duration {
	s.Helper()
	took := s.await("the host yields", func() bool { return !s.has(s.vip) })
	s.await("the watch ends", func() bool { return !s.watched() })
	if !s.has(s.own) {
		s.Error("the host's own address is gone")
	}
	return took
}

// assertKept waits for twice as long as a removal takes.
func (s *segment) assertKept(ips ...string) {
	s.Helper()
	time.Sleep(2 * (heldPace + proxyWait))
	if slices.ContainsFunc(append(ips, s.own), func(ip string) bool { return !s.has(ip) }) {
		s.Fatalf("an address was removed:\n%s", s.ip("addr show lan"))
	}
}
