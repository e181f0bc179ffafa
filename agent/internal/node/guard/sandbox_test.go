package guard

import (
	"os"
	"strings"
	"testing"

	"github.com/picket-dev/picket/test/sandbox"
)

// onNode runs the calling test again in a sandbox of its own, where it can see no
// process or cgroup of the machine's.
func onNode(t *testing.T, body func(n *node)) {
	t.Helper()
	if sandbox.Inside() {
		body(newNode(t))
		return
	}
	if os.Geteuid() != 0 {
		sandbox.Lacks(t, "root")
	}
	t.Parallel()
	pattern := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	var out strings.Builder
	err := sandbox.Run(t.Context(), sandbox.Options{
		Args: []string{"-test.v", "-test.timeout=2m", "-test.run", pattern}, Env: os.Environ(), Output: &out, AsHost: true,
	})
	t.Log(out.String())
	if err != nil || !strings.Contains(out.String(), "--- PASS: "+t.Name()) {
		t.Fatalf("the test failed on its node: %v", err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
