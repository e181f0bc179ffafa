package machine

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newHost makes a host that has the agent's folder at the same path. It is under
// /var/tmp, since /tmp may be in memory, where no unit outlasts a reboot.
func newHost(t *testing.T) BootUnit {
	t.Setenv("GOTMPDIR", "/var/tmp")
	state := t.TempDir()
	u := BootUnit{HostRoot: t.TempDir(), StateDir: state, RunDir: state}
	for _, dir := range []string{"run/systemd/system", unitDir, filepath.Dir(state)} {
		must(t, os.MkdirAll(filepath.Join(u.HostRoot, dir), 0o755))
	}
	must(t, os.Symlink(state, filepath.Join(u.HostRoot, state)))
	return u
}

func TestTheUnitIsReplacedAndLeavesNothing(t *testing.T) {
	u := newHost(t)
	must(t, u.Install([]string{"boot-hold", "--old"}))
	must(t, u.Install([]string{"boot-hold", "--new"}))
	text, err := os.ReadFile(filepath.Join(u.HostRoot, unitDir, wantsDir, unitName))
	must(t, err)
	if want := "ExecStart=/usr/bin/env " + u.StateDir + "/boot-hold boot-hold --new\n"; !strings.Contains(string(text), want) || !u.Installed() {
		t.Errorf("the unit lacks %q:\n%s", want, text)
	}

	must(t, u.Remove())
	must(t, u.Remove())
	for _, pattern := range []string{u.StateDir + "/*", u.HostRoot + "/" + unitDir + "/*picket*", u.HostRoot + "/" + unitDir + "/*/*"} {
		if left, _ := filepath.Glob(pattern); len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	}
}

func TestAHostThatCannotHaveTheUnitSaysWhy(t *testing.T) {
	for want, missing := range map[string]func(BootUnit) string{
		"does not run systemd": func(BootUnit) string { return "run/systemd/system" },
		"is not the host's":    func(u BootUnit) string { return u.StateDir },
	} {
		u := newHost(t)
		must(t, os.Remove(filepath.Join(u.HostRoot, missing(u))))
		if err := u.Install([]string{"boot-hold"}); err == nil || !strings.Contains(err.Error(), want) || u.Installed() {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
