//go:build guest

package guard

// These tests open the real watchdog, and some end in a reset. test/guest runs
// them in QEMU, and judges the latter from outside.

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/test/sandbox"
)

const (
	dogTimeout = 4 * time.Second
	// stopMargin is the default profile's margin, to which dogTimeout is added.
	stopMargin = time.Second
)

func inGuest(t *testing.T, body func(n *node)) {
	if cmdline, _ := os.ReadFile("/proc/cmdline"); !strings.Contains(string(cmdline), "picket.guest=1") {
		t.Fatal("this test resets the machine, and runs only in the QEMU guest")
	}
	onNode(t, func(n *node) {
		// A fraction of a second is rounded down.
		n.script.Watchdog, n.script.WatchdogTimeout = "/dev/watchdog", dogTimeout+time.Second/2
		body(n)
	})
}

func dog(attribute string) string {
	value, _ := os.ReadFile("/sys/class/watchdog/watchdog0/" + attribute)
	return strings.TrimSpace(string(value))
}

// outlast returns only if the machine is not reset within a timeout.
func (n *node) outlast(state string) {
	n.Helper()
	n.throughout(dogTimeout+stopMargin, "the watchdog is "+state, func() bool {
		time.Sleep(100 * time.Millisecond)
		return dog("state") == state
	})
}

// awaitReset tells the console the time until the machine resets, or a release would be due.
func (n *node) awaitReset() {
	console, err := os.OpenFile("/dev/console", os.O_WRONLY, 0)
	must(n.T, err)
	for boottime.Now() < n.script.Deadline+stopMargin+dogTimeout {
		_, _ = fmt.Fprintf(console, "alive at deadline %v\n", (boottime.Now() - n.script.Deadline).Round(time.Millisecond))
		time.Sleep(50 * time.Millisecond)
	}
	n.Fatal("the machine still runs, and a release is due")
}

func TestWatchdogSparesAFencedOrStoppedNode(t *testing.T) {
	inGuest(t, func(n *node) {
		writer := n.startPod(writerPod)
		agent, guard := n.arm(func(s *script) { s.StandIn = "broken" })
		if dog("state") != "active" || dog("timeout") != "4" {
			n.Fatalf("Check passed with the watchdog %s, timeout %s", dog("state"), dog("timeout"))
		}

		n.Log("an upgrade hands the running watchdog over")
		n.end(agent, unix.SIGTERM)
		agent = n.startAgent()
		n.until("the old guard has left", func() bool {
			if dog("state") != "active" {
				n.Fatal("the watchdog stopped during the upgrade")
			}
			return guard.exited()
		})

		n.Log("the guard's own verified fence keeps the node alive")
		n.set(func(s *script) { s.Deadline = soon() }, agent)
		agent.signal(unix.SIGSTOP)
		n.until("the pod is dead", writer.exited)
		n.outlast("active")

		n.Log("so does the agent's")
		agent.signal(unix.SIGCONT)
		n.set(func(s *script) { s.Fenced, s.Verified = true, true }, agent)
		n.outlast("active")

		n.Log("a clean stop stops the watchdog, even if the guard has just died")
		n.only("guard", nil).signal(unix.SIGKILL)
		n.set(func(s *script) { s.Armed, s.Fenced, s.Want = false, false, false }, agent)
		n.end(agent, unix.SIGTERM)
		n.expectNothingLeft()
		n.outlast("inactive")
	})
}

func TestWatchdogIsStoppedByADisarm(t *testing.T) {
	inGuest(t, func(n *node) {
		agent, _ := n.arm(unchanged)
		n.set(func(s *script) { s.Armed, s.Want = false, false }, agent)
		n.end(agent, unix.SIGTERM)
		n.expectNothingLeft()
		if dog("state") != "inactive" {
			n.Errorf("the watchdog is %s", dog("state"))
		}
	})
}

// softdog refuses a timeout below one second, and keeps the one that it had.
func TestWatchdogWithTooLongATimeoutIsRefused(t *testing.T) {
	inGuest(t, func(n *node) {
		d, err := openDevice("/", "/dev/watchdog")
		must(n.T, err)
		expectError(n.T, d.configure(time.Second/2), "keeps a timeout of")
		_, err = openDevice("/", "/dev/watchdog")
		expectError(n.T, err, "is in use")
		must(n.T, d.stop())
		d.close()
	})
}

func TestWatchdogWithNoWayOutIsRefused(t *testing.T) {
	inGuest(t, func(n *node) {
		n.set(func(s *script) { s.Want = true })
		agent := n.startAgent()
		n.until("Check names nowayout", func() bool { return strings.Contains(n.status(agent).Check, "nowayout") })
		if dog("state") != "inactive" {
			n.Errorf("the watchdog is %s", dog("state"))
		}
	})
}

// The worst case: both hang just before the deadline, right after a feed.
func TestResetWhenBothHang(t *testing.T) {
	inGuest(t, func(n *node) {
		n.startPod(writerPod)
		agent, guard := n.arm(func(s *script) { s.Deadline = boottime.Now() + 2*time.Second })
		n.until("the deadline is near", func() bool { return boottime.Now() > n.script.Deadline-tick })
		agent.signal(unix.SIGSTOP)
		guard.signal(unix.SIGSTOP)
		n.awaitReset()
	})
}

// Agent and guard both run, but the pods' cgroups are out of their reach.
func TestResetWhenTheFenceFails(t *testing.T) {
	inGuest(t, func(n *node) {
		n.startPod(writerPod)
		agent, _ := n.arm(unchanged)
		must(n.T, unix.Mount("tmpfs", sandbox.CgroupRoot, "tmpfs", 0, ""))
		n.set(func(s *script) { s.Deadline = soon() }, agent)
		n.set(func(s *script) { s.Fenced = true }, agent)
		n.awaitReset()
	})
}
