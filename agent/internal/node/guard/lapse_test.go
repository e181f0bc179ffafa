package guard

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/fence"
	"github.com/picket-dev/picket/test/sandbox"
)

func frozen(uid fence.PodUID) bool {
	for _, top := range hierarchies(sandbox.CgroupRoot) {
		for file, want := range map[string]string{"freezer.state": "FROZEN", "cgroup.events": "frozen 1"} {
			if text, _ := os.ReadFile(filepath.Join(top, podCgroup(uid), file)); strings.Contains(string(text), want) {
				return true
			}
		}
	}
	return false
}

func TestPausesAtALapseOnADisarmedNode(t *testing.T) {
	for name, sig := range map[string]unix.Signal{"hung": unix.SIGSTOP, "killed": unix.SIGKILL, "gone": unix.SIGTERM} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				linked := n.startPod(writerPod)
				n.startPod(exemptPod)
				agent, _ := n.arm(func(s *script) {
					s.Armed, s.StandIn, s.Patience = false, "broken", 500*time.Millisecond
					s.Lapse = Lapse{At: boottime.Now() + time.Second, Order: fence.Order{Pods: map[fence.PodUID]fence.Action{writerPod: fence.Pause}}}
				})
				agent.signal(sig)
				n.until("the pod is frozen", func() bool { return frozen(writerPod) })
				if late := boottime.Now() - n.script.Lapse.At; late < 0 || late > time.Second {
					n.Errorf("the pod was frozen %v after the lapse", late)
				}
				if linked.exited() || frozen(exemptPod) {
					n.Error("the guard did more than pause the one pod")
				}
			})
		})
	}
}

func TestAFenceOutranksALapse(t *testing.T) {
	o := orders{Current: fence.Order{Serial: 1}, OnExpiry: fence.Order{Serial: 2}, Lapse: Lapse{At: 1, Order: fence.Order{Serial: 3}}}
	if got := o.inForce(posted(Post{Armed: true, Fenced: true})).Serial; got != 2 {
		t.Errorf("order %d is in force on a fenced node", got)
	}
	for at, want := range map[time.Duration]uint64{0: 1, 1: 3, boottime.Now() + time.Hour: 1} {
		o.Lapse.At = at
		if got := o.inForce(posted(Post{})).Serial; got != want {
			t.Errorf("with a lapse at %v, order %d is in force, want %d", at, got, want)
		}
	}
}

func TestALapsePausesAPodThatTheFenceSpares(t *testing.T) {
	type pods = map[fence.PodUID]fence.Action
	o := orders{
		OnExpiry: fence.Order{Others: fence.Discard, Pods: pods{"linked": fence.Run, "free": fence.Run, "fenced": fence.Kill}},
		Lapse:    Lapse{Order: fence.Order{Others: fence.Pause, Pods: pods{"linked": fence.Pause, "free": fence.Run, "fenced": fence.Pause}}},
	}
	for _, step := range []struct {
		at     time.Duration
		linked fence.Action
	}{{1, fence.Pause}, {boottime.Now() + time.Hour, fence.Run}} {
		o.Lapse.At = step.at
		got := o.inForce(posted(Post{Armed: true, Fenced: true}))
		if want := (pods{"linked": step.linked, "free": fence.Run, "fenced": fence.Kill}); got.Others != fence.Discard || !maps.Equal(got.Pods, want) {
			t.Errorf("with a lapse at %v, the order is %+v", step.at, got)
		}
	}
}
