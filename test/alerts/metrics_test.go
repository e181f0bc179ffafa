package alerts

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const dashboard = "../../deploy/chart/files/dashboard.json"

// declared returns the names of the metrics in picket's source.
func declared(t *testing.T) map[string]bool {
	names, literal := map[string]bool{}, regexp.MustCompile(`(?:Name: +|NewDesc\(\s*|New(?:Counters?|Gauge)\(\w+, )"(picket_\w+)"`)
	err := filepath.WalkDir("../../agent", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			for _, match := range literal.FindAllStringSubmatch(read(t, path), -1) {
				names[match[1]] = true
			}
		}
		return err
	})
	if err != nil || len(names) == 0 {
		t.Fatalf("found %d metrics: %v", len(names), err)
	}
	return names
}

// A query for a metric that does not exist is valid, and for ever empty.
func TestOnlyMetricsThatExistAreNamed(t *testing.T) {
	names, histogram := declared(t), regexp.MustCompile(`_(sum|count|bucket)$`)
	for _, file := range []string{rules, dashboard, "../../docs/metrics.md"} {
		for _, name := range regexp.MustCompile(`picket_\w+`).FindAllString(read(t, file), -1) {
			if !names[name] && !names[histogram.ReplaceAllString(name, "")] {
				t.Errorf("%s names %s, which picket does not have", file, name)
			}
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	reference := read(t, "../../docs/metrics.md")
	for name := range declared(t) {
		if !regexp.MustCompile("`" + name + "[`{]").MatchString(reference) {
			t.Errorf("docs/metrics.md lacks %s", name)
		}
	}
}

func TestTheChartHasTheSameAlerts(t *testing.T) {
	if read(t, rules) != read(t, "../../deploy/chart/files/alerts.yaml") {
		t.Error("the chart's copy differs: run make manifest")
	}
}
