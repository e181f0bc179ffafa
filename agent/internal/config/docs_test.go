package config

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

const reference = "../../../docs/configuration.md"

// An example that is followed by a text block must be refused with that text.
func TestReferenceExamples(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```\n(?:\n```text\nconfig.yaml:(.*?)\n```)?").FindAllStringSubmatch(read(t, reference), -1)
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, example := range examples {
		if example[2] == "" {
			parse(t, example[1])
		} else if _, err := Parse([]byte(example[1])); err == nil || err.Error() != "line "+example[2] {
			t.Errorf("got %v, but the reference says line %s", err, example[2])
		}
	}
}

func TestReferenceMatchesTheCode(t *testing.T) {
	var rows []string
	for _, key := range regexp.MustCompile(`(?m)^(\w+):`).FindAllStringSubmatch(string(Default().YAML()), -1) {
		rows = append(rows, "| `"+key[1])
	}
	for _, profile := range []Profile{ProfileFast, ProfileDefault, ProfileRelaxed} {
		row := fmt.Sprintf("| `%s` |", profile)
		for _, key := range timingKeys(new(profile.Timing())) {
			row += fmt.Sprintf(" %v |", *key.value)
		}
		rows = append(rows, row)
	}
	for _, key := range timingKeys(new(Default().Timing)) {
		rows = append(rows, strings.ReplaceAll(fmt.Sprintf("| `%s` | %v to %v |", key.name, key.min, key.max), "m0s", "m"))
	}
	text := read(t, reference)
	for _, row := range rows {
		if !strings.Contains(text, row) {
			t.Errorf("the reference has no row that starts %s", row)
		}
	}
}
