package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if !Inside() {
		os.Exit(m.Run())
	}
	err := Enter()
	if err == nil {
		err = leaveFrozenTask(os.Args[1])
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	fmt.Print(os.Getenv(planVar))
	os.Exit(failure)
}

// failure is the exit code of a sandbox that has done its part, and then fails on purpose.
const failure = 7

// leaveFrozenTask checks that only new cgroups are in view, and freezes a child in one.
func leaveFrozenTask(view string) error {
	for _, dir := range []string{CgroupRoot, ScratchDir} {
		for _, group := range subtree(dir) {
			if exists(filepath.Dir(group) + "/cgroup.procs") {
				return fmt.Errorf("%s is in view", group)
			}
		}
	}
	child := exec.Command("sleep", "3600")
	pod := filepath.Join(view, "pod")
	if err := errors.Join(os.Mkdir(pod, 0o755), child.Start()); err != nil {
		return err
	}
	if err := Write(pod+"/cgroup.procs", strconv.Itoa(child.Process.Pid)); err != nil {
		return err
	}
	if exists(pod + "/freezer.state") {
		return Write(pod+"/freezer.state", "FROZEN")
	}
	return Write(pod+"/cgroup.freeze", "1")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestFailureWithAFrozenTaskLeavesNothing(t *testing.T) {
	if os.Geteuid() != 0 {
		Lacks(t, "root")
	}
	for _, freezer := range hierarchies([]string{"freezer"}) {
		for asHost, view := range map[bool]string{true: freezer.Top, false: filepath.Join(ScratchDir, freezer.Name)} {
			var out strings.Builder
			err := Run(t.Context(), Options{Args: []string{view}, Env: os.Environ(), Output: &out, AsHost: asHost})
			var exit *exec.ExitError
			var p plan
			if !errors.As(err, &exit) || exit.ExitCode() != failure || json.Unmarshal([]byte(out.String()), &p) != nil || len(p.Cgroups) == 0 {
				t.Fatalf("in %s: %v: %s", view, err, &out)
			}
			for _, group := range p.Cgroups {
				if exists(group.Dir) {
					t.Errorf("%s is left", group.Dir)
				}
			}
		}
	}
}
