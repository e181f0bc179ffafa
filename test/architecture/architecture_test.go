package architecture

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/picket-dev/picket/"
)

func list(t *testing.T, format string, packages ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-f", format}, packages...)...)
	cmd.Dir, cmd.Stderr = root, os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(out))
}

func TestPartsKnowOnlyWhatTheyMust(t *testing.T) {
	for part, forbidden := range map[string][]string{
		"./fence":  {"k8s.io/client-go", "k8s.io/api/", module + "agent", module + "gossip"},
		"./gossip": {"k8s.io/", module + "agent", module + "fence"},
		// The whole clientset would double the memory of agent and guard.
		"./cmd/picket": {"k8s.io/client-go/kubernetes", module + "test", module + "agent/internal/sim"},
	} {
		for _, dep := range list(t, `{{join .Deps " "}}`, part) {
			if slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s depends on %s", part, dep)
			}
		}
	}
}

func TestEveryPackageSaysWhatItIs(t *testing.T) {
	for _, name := range list(t, `{{if not .Doc}}{{.ImportPath}}{{end}}`, "./...") {
		t.Errorf("%s has no package comment", name)
	}
}
