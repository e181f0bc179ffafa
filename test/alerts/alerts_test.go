package alerts

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/picket-dev/picket/test/programs"
)

const (
	rules = "../../deploy/alerts.yaml"
	cases = "testdata/cases.yaml"
)

func TestAlertsFireWhenTheyShould(t *testing.T) {
	promtool, err := programs.Path(t.Context(), "promtool")
	if err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", cases).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestEveryAlertHasACaseAndARunbook(t *testing.T) {
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, rules), -1)
	if len(alerts) == 0 {
		t.Fatal("found no alerts")
	}
	tested, runbooks := read(t, cases), read(t, "../../docs/alerts.md")
	for _, alert := range alerts {
		if !strings.Contains(tested, "alertname: "+alert[1]+"\n") {
			t.Errorf("%s has no case", alert[1])
		}
		if !strings.Contains(runbooks, "## "+alert[1]+"\n") {
			t.Errorf("%s has no runbook", alert[1])
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
