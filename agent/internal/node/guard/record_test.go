package guard

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/picket-dev/picket/fence"
)

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func bytesOf(l *layout) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(l)), recordSize) }

func at(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func naming(serial uint64) fence.Order {
	return fence.Order{Serial: serial, Pods: map[fence.PodUID]fence.Action{fence.PodUID(fmt.Sprint(serial)): fence.Kill}}
}

func TestLayoutIsThatOfItsVersion(t *testing.T) {
	var l layout
	got := fmt.Sprint(recordVersion, recordSize, unsafe.Offsetof(l.state), unsafe.Offsetof(l.chief), unsafe.Offsetof(l.pages))
	if want := "1 525592 56 168 1272"; got != want {
		t.Errorf("version, size and offsets are %s, want %s: a new layout needs a new version", got, want)
	}
}

// The guard fires at the last moment: after the agent has looked at the state, and before it swaps.
func TestExtensionLosesToAFireInBetween(t *testing.T) {
	l, w := new(layout), new(poster)
	w.post(l, Post{Armed: true, Deadline: 10, OnExpiry: naming(1)}, at(0))
	_, next := w.post(l, Post{Armed: true, Deadline: 20, OnExpiry: naming(2)}, func() time.Duration {
		l.expire(10)
		return 9
	})
	var o orders
	s, err := l.snapshot(&o)
	if err != nil || !next.latched() || s.deadline() != 10 || o.OnExpiry.Serial != 1 {
		t.Fatalf("latched %v, deadline %v, orders %+v, %v", next.latched(), s.deadline(), o, err)
	}
	w.post(l, Post{Armed: true, Fenced: true, OnExpiry: naming(2)}, at(11))
	if s, _ = l.snapshot(&o); s.latched() || o.OnExpiry.Serial != 2 {
		t.Errorf("after adopting the fence: latched %v, orders %+v", s.latched(), o)
	}
}

func TestFireAndExtendNeverBothWin(t *testing.T) {
	l, w := new(layout), new(poster)
	const rounds = 20_000
	var begun, judged atomic.Int64
	var guardWon atomic.Bool
	var guard sync.WaitGroup
	defer guard.Wait()
	reach := func(counter *atomic.Int64, round int64) {
		for spins := 0; counter.Load() < round; spins++ {
			if spins > 1000 {
				runtime.Gosched()
			}
		}
	}
	guard.Go(func() {
		for round := int64(1); round <= rounds; round++ {
			reach(&begun, round)
			guardWon.Store(l.expire(10).is(fired))
			judged.Store(round)
		}
	})
	for round := int64(1); round <= rounds; round++ {
		l.state.Store(uint64(armed | 10))
		begun.Store(round)
		for range round % 100 {
			begun.Load()
		}
		_, next := w.post(l, Post{Armed: true, Deadline: 20}, at(9))
		reach(&judged, round)
		if won := guardWon.Load(); won != next.latched() || won != l.load().is(fired) {
			t.Errorf("round %d: the guard fired: %v; the agent extended: %v", round, won, !next.latched())
			begun.Store(rounds)
			return
		}
	}
}

func TestOrdersMatchTheirDeadline(t *testing.T) {
	l, w := new(layout), new(poster)
	const last = 20_000
	var agent sync.WaitGroup
	defer agent.Wait()
	agent.Go(func() {
		for i := uint64(1); i <= last; i++ {
			w.post(l, Post{Armed: true, Deadline: time.Duration(i), OnExpiry: naming(i)}, at(0))
		}
	})
	for o := (orders{}); o.OnExpiry.Serial < last; {
		if s, err := l.snapshot(&o); err != nil || uint64(s.deadline()) != o.OnExpiry.Serial {
			t.Fatalf("deadline %d came with orders %+v, %v", s.deadline(), o, err)
		}
	}
}

func TestOversizedOrdersKeepTheOldOnes(t *testing.T) {
	l, w := new(layout), new(poster)
	w.post(l, Post{OnExpiry: naming(1)}, at(0))
	huge := fence.Order{Serial: 2, Pods: map[fence.PodUID]fence.Action{fence.PodUID(strings.Repeat("x", recordSize)): fence.Kill}}
	w.post(l, Post{OnExpiry: huge}, at(0))
	expectError(t, w.err, "has room for")
	var o orders
	if _, err := l.snapshot(&o); err != nil || o.OnExpiry.Serial != 1 {
		t.Errorf("the record has serial %d, %v", o.OnExpiry.Serial, err)
	}
}

func TestCrashesAgeOut(t *testing.T) {
	l := new(layout)
	for i, c := range []struct {
		second, want int
	}{{1, 0}, {10, 1}, {20, 2}, {65, 2}, {200, 0}} {
		if got := l.inherit(time.Duration(c.second)*time.Second, false).Crashes; got != c.want {
			t.Errorf("agent %d inherits %d crashes, want %d", i, got, c.want)
		}
	}
}

func TestUnreadableRecordStartsAfresh(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"intact":       nil,
		"newer":        func(b []byte) []byte { b[8]++; return b },
		"another boot": func(b []byte) []byte { b[16]++; return b },
		"cut short":    func(b []byte) []byte { return b[:100] },
		"too long":     func(b []byte) []byte { return append(b, 0) },
		"bad orders":   func(b []byte) []byte { return bytes.Replace(b, []byte("Serial"), []byte("serial"), 1) },
		"not a record": func([]byte) []byte { return []byte("hello") },
	} {
		t.Run(name, func(t *testing.T) {
			dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
			r, err := openRecord(t.Context(), dir, log)
			must(t, err)
			new(poster).post(r.layout, Post{Armed: true, Deadline: 5}, at(0))
			data := bytes.Clone(r.mem)
			must(t, r.close())
			if damage != nil {
				must(t, os.WriteFile(filepath.Join(dir, recordName), damage(data), 0o600))
			}
			r, err = openRecord(t.Context(), dir, log)
			must(t, err)
			if r.load().is(armed) != (damage == nil) {
				t.Errorf("the state is %x", r.load())
			}
			must(t, r.close())
		})
	}
}

func TestNewerRecordInUseIsLeftAlone(t *testing.T) {
	onNode(t, func(n *node) {
		agent, _ := n.arm(unchanged)
		f, err := os.OpenFile(filepath.Join(runDir, recordName), os.O_WRONLY, 0)
		must(n.T, err)
		_, err = f.WriteAt([]byte{2, 0, 0, 0}, 8)
		must(n.T, err)
		_, _, err = Attach(n.Context(), Options{RunDir: runDir, GuardArgs: []string{"guard"}, StandInArgs: []string{"stand-in"}})
		expectError(n.T, err, "this picket reads version 1, and process")
		n.set(unchanged, agent)
	})
}

// FuzzRecord overwrites the head of a good record, and of each page of orders.
func FuzzRecord(f *testing.F) {
	good := format(bytesOf(new(layout)), [40]byte{})
	new(poster).post(good, Post{Armed: true, Deadline: 5, Current: naming(1)}, at(0))
	head, pageSize := int(unsafe.Offsetof(good.pages)), int(unsafe.Sizeof(good.pages[0]))
	f.Add(bytesOf(good)[:head], bytesOf(good)[head+pageSize:][:200], recordSize)
	f.Add(append(bytes.Clone(bytesOf(good)[:56]), bytes.Repeat([]byte{0xff}, head-56)...), []byte{}, recordSize)
	f.Add([]byte(recordMagic), bytes.Repeat([]byte{0xff}, 16), 9)
	f.Fuzz(func(t *testing.T, start, page []byte, size int) {
		mem := bytesOf(new(layout))
		copy(mem, bytesOf(good))
		copy(mem, start)
		copy(mem[head:], page)
		copy(mem[head+pageSize:], page)
		l, err := parse(mem[:min(max(size, 0), recordSize)], [40]byte{})
		if err != nil {
			return
		}
		_, _ = l.problem.get(), l.watchdog.get()
		const now = time.Hour
		was := l.inherit(now, false)
		if _, next := new(poster).post(l, Post{Armed: true, Deadline: 2 * now}, at(now)); next.latched() != was.Fired {
			t.Errorf("inherited %+v, and then latched is %v", was, next.latched())
		}
		if was.Armed && was.Deadline <= now && !was.Fired {
			t.Errorf("a passed deadline was inherited as %+v", was)
		}
	})
}

func TestLogIsBounded(t *testing.T) {
	dir := t.TempDir()
	f, err := openLog(filepath.Join(dir, guardLog))
	must(t, err)
	_, err = f.WriteString(strings.Repeat("x", 3*logLimit) + "end")
	must(t, err)
	trimLog(f.Name())
	_, err = f.WriteString("next")
	must(t, err)
	must(t, f.Close())
	current, _ := os.ReadFile(f.Name())
	old, _ := os.ReadFile(filepath.Join(dir, "guard.old.log"))
	if string(current) != "next" || len(old) != logLimit || !bytes.HasSuffix(old, []byte("end")) {
		t.Errorf("the logs have %d and %d bytes", len(current), len(old))
	}
}
