package sim

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// mutantVar names, to the patched test binary, the one mutant that is switched on.
const mutantVar = "PICKET_SIM_MUTANT"

var keep = flag.String("mutants", "", "keep the patched test binary at this path")

// TestBrokenRules shows that the simulator can fail. It builds this package once
// more, with every patch laid over the sources behind a switch, and demands that
// each mutant breaks a promise in a story that passes without it.
func TestBrokenRules(t *testing.T) {
	binary := buildMutants(t)
	play := func(t *testing.T, mutant, story string) (string, error) {
		cmd := exec.CommandContext(t.Context(), binary, "-test.v", "-test.run", "TestStories/^"+story+"$")
		cmd.Env = append(os.Environ(), mutantVar+"="+mutant)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	covered := map[int]bool{}
	for _, m := range mutants {
		covered[m.rule] = true
		t.Run(m.id(), func(t *testing.T) {
			if out, err := play(t, "", m.story); err != nil || !strings.Contains(out, "--- PASS: TestStories/"+m.story) {
				t.Fatalf("story %s does not pass with every switch off: %v\n%s", m.story, err, out)
			}
			out, _ := play(t, m.id(), m.story)
			_, verdict, caught := strings.Cut(out, "!!! "+m.breaks.Error())
			if !caught {
				t.Fatalf("story %s shows no %v:\n%s", m.story, m.breaks, out)
			}
			verdict, _, _ = strings.Cut(verdict, "\n")
			t.Logf("%v%s", m.breaks, verdict)
		})
	}
	for rule := oddOneOut; rule <= lastRule; rule++ {
		if !covered[rule] {
			t.Errorf("nothing breaks rule %d", rule)
		}
	}
}

func (m mutant) id() string { return fmt.Sprintf("%d-%s", m.rule, m.name) }

func buildMutants(t *testing.T) string {
	sources := map[string]string{}
	for dir, name := range map[string]string{".": "sim", "../core": "core"} {
		sources[dir+"/mutant.go"] = fmt.Sprintf("package %s\nimport \"os\"\nvar switchedOn = os.Getenv(%q)\n", name, mutantVar)
	}
	for _, m := range mutants {
		for _, p := range m.patches {
			if _, ok := sources[p.file]; !ok {
				source, err := os.ReadFile(p.file)
				if err != nil {
					t.Fatal(err)
				}
				sources[p.file] = string(source)
			}
			if n := strings.Count(sources[p.file], p.old); n != 1 {
				t.Fatalf("mutant %s: %s has %q %d times, want once", m.id(), p.file, p.old, n)
			}
			patched := strings.NewReplacer("BROKEN", fmt.Sprintf("(switchedOn == %q)", m.id()), "OLD", p.old).Replace(p.new)
			sources[p.file] = strings.Replace(sources[p.file], p.old, patched, 1)
		}
	}

	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	replace := map[string]string{}
	for file, source := range sources {
		replace[file] = write(fmt.Sprintf("%d.go", len(replace)), []byte(source))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(dir, "mutants.test")
	if *keep != "" {
		binary = *keep
	}
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", write("overlay.json", overlay), "-o", binary, ".")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the mutants: %v\n%s", err, out)
	}
	return binary
}
