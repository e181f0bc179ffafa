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

// The test binaries in the guest.
const (
	guardTests = "/guard"
	fenceTests = "/fence"
)

// prepare returns a machine with the tests, and the steps that load their modules.
func prepare(t *testing.T) (*machine, []step) {
	t.Helper()
	if testing.Short() {
		t.Skip("this test boots a guest")
	}
	if runtime.GOARCH != "amd64" && os.Getenv("CI") != "true" {
		t.Skip("the guest's kernel is fetched for amd64 only")
	}
	m, err := newMachine(t.Context(), t.TempDir())
	must(t, err)
	for path, pkg := range map[string]string{guardTests: "agent/internal/node/guard", fenceTests: "fence"} {
		must(t, m.compile(t.Context(), path, "test", "-c", "-tags=guest", module+"/"+pkg))
	}
	load, err := m.modprobe(t.Context(), "softdog", "loop", "crc32c_generic", "ext4")
	must(t, err)
	must(t, m.install(t.Context(), "mkfs.ext4"))
	return m, load
}

func goTest(binary, pattern string) step {
	return step{binary, "-test.v", "-test.parallel=1", "-test.run", pattern}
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

// expectPass requires that so many steps ran tests to their end, and that none failed or skipped.
func expectPass(t *testing.T, console string, steps int) {
	t.Helper()
	for _, bad := range []string{"--- FAIL", "--- SKIP", "no tests to run"} {
		if strings.Contains(console, bad) {
			t.Errorf("the guest says %q", bad)
		}
	}
	if passed := len(regexp.MustCompile(`(?m)^PASS$`).FindAllString(console, -1)); passed != steps {
		t.Errorf("%d steps passed, want %d", passed, steps)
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
	// The timeout and the margin of the tests in agent/internal/node/guard.
	const due = 4*time.Second + time.Second
	t.Logf("the guest last ran %v after its deadline; a release was due after %v", last, due)
	if last < 0 || last > due-100*time.Millisecond {
		t.Error("the reset came before the deadline, or too late")
	}
}

// A boot is slow, so there are two, side by side. Each ends in one of the resets.
func TestWatchdogAndCgroupV2(t *testing.T) {
	m, load := prepare(t)
	t.Run("no needless reset, then both hang", func(t *testing.T) {
		t.Parallel()
		softdog := modulePath("softdog")
		console := boot(t, m, load,
			goTest(guardTests, "^TestWatchdog(Spares|IsStopped|WithTooLong)"),
			step{"rmmod", "softdog"}, step{"insmod", softdog, "nowayout=1"},
			goTest(guardTests, "^TestWatchdogWithNoWayOut"),
			step{"rmmod", "softdog"}, step{"insmod", softdog},
			goTest(guardTests, "^TestResetWhenBothHang$"),
		)
		expectPass(t, console, 2)
		expectReset(t, console)
	})
	t.Run("the fence holds, then it fails", func(t *testing.T) {
		t.Parallel()
		console := boot(t, m, load,
			goTest(fenceTests, "Cgroup"),
			goTest(fenceTests, "^TestDiscardedDiskNeverChangesAgain$/ext4"),
			goTest(guardTests, "^TestSurvivesTheAgentsContainer$|InAPod"),
			goTest(guardTests, "^TestResetWhenTheFenceFails$"),
		)
		expectPass(t, console, 3)
		expectReset(t, console)
	})
}
