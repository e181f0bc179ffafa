package architecture

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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

func TestCoreReadsNoClockAndOpensNothing(t *testing.T) {
	const core = "./agent/internal/core"
	allowed := []string{"cmp", "maps", "math", "net/netip", "slices", "time"}
	for _, imported := range list(t, `{{join .Imports " "}}`, core) {
		if !slices.Contains(allowed, imported) {
			t.Errorf("the core imports %s", imported)
		}
	}
	clock := regexp.MustCompile(`\btime\.(Now|Since|Until|Sleep|After\w*|Tick|New\w+)\(`)
	for _, name := range list(t, `{{join .GoFiles " "}}`, core) {
		source, err := os.ReadFile(filepath.Join(root, core, name))
		if err != nil {
			t.Fatal(err)
		}
		if call := clock.Find(source); call != nil {
			t.Errorf("%s calls %s)", name, call)
		}
	}
}

func TestEveryPackageSaysWhatItIs(t *testing.T) {
	for _, name := range list(t, `{{if not .Doc}}{{.ImportPath}}{{end}}`, "./...") {
		t.Errorf("%s has no package comment", name)
	}
}
