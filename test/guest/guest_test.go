package guest

import (
	"context"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

const module = "github.com/picket-dev/picket"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// prepare returns a machine with a package's tests at /test, and the steps that load the modules.
func prepare(t *testing.T, pkg string, modules ...string) (*machine, []step) {
	t.Helper()
	if testing.Short() {
		t.Skip("this test boots a guest")
	}
	if runtime.GOARCH != "amd64" && os.Getenv("CI") != "true" {
		t.Skip("the guest's kernel is fetched for amd64 only")
	}
	m, err := newMachine(t.Context(), t.TempDir())
	must(t, err)
	must(t, m.compile(t.Context(), "/test", "test", "-c", "-tags=guest", module+"/"+pkg))
	load, err := m.modprobe(t.Context(), modules...)
	must(t, err)
	return m, load
}

func goTest(pattern string) step {
	return step{"/test", "-test.v", "-test.parallel=1", "-test.run", pattern}
}

func boot(t *testing.T, m *machine, load []step, steps ...step) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	console, err := m.boot(ctx, slices.Concat(load, steps)...)
	t.Log("\n" + regexp.MustCompile(`(?m)^(alive at .*\n)+(alive at .*\n)`).ReplaceAllString(console, "$2"))
	must(t, err)
	return console
}

// expectPass requires that every step ran tests, and that none failed or skipped.
func expectPass(t *testing.T, console string) {
	t.Helper()
	for _, bad := range []string{"--- FAIL", "--- SKIP", "no tests to run"} {
		if strings.Contains(console, bad) {
			t.Errorf("the guest says %q", bad)
		}
	}
	if !strings.Contains(console, "--- PASS") || !strings.Contains(console, "guest: done") {
		t.Error("the guest did not finish its tests")
	}
}

// expectReset requires that softdog ended a guest that was waiting for just that.
// The guest fails by itself if it is still running when a release would be due.
func expectReset(t *testing.T, console string) {
	t.Helper()
	signs := regexp.MustCompile(`alive at deadline (\S+)\n`).FindAllStringSubmatch(console, -1)
	if len(signs) == 0 || !strings.Contains(console, "softdog: Initiating system reboot") || strings.Contains(console, "guest: ") {
		t.Fatal("the watchdog did not reset the guest before a release was due")
	}
	last, err := time.ParseDuration(signs[len(signs)-1][1])
	must(t, err)
	// The timeout and the margin of the tests in agent/internal/guard.
	const due = 4*time.Second + time.Second
	t.Logf("the guest last ran %v after its deadline; a release was due after %v", last, due)
	if last < 0 || last > due-100*time.Millisecond {
		t.Error("the reset came before the deadline, or too late")
	}
}

func TestWatchdog(t *testing.T) {
	m, load := prepare(t, "agent/internal/guard", "softdog")
	t.Run("both hang", func(t *testing.T) {
		expectReset(t, boot(t, m, load, goTest("^TestResetWhenBothHang$")))
	})
	t.Run("the fence fails", func(t *testing.T) {
		expectReset(t, boot(t, m, load, goTest("^TestResetWhenTheFenceFails$")))
	})
	t.Run("no needless reset", func(t *testing.T) {
		expectPass(t, boot(t, m, load,
			goTest("^TestWatchdog(Spares|IsStopped|WithTooLong)|^TestSurvivesTheAgentsContainer$"),
			step{"rmmod", "softdog"},
			step{"insmod", modulePath("softdog"), "nowayout=1"},
			goTest("^TestWatchdogWithNoWayOut"),
		))
	})
}

func TestFenceOnCgroupV2(t *testing.T) {
	m, load := prepare(t, "fence")
	expectPass(t, boot(t, m, load, goTest("Cgroup")))
}
