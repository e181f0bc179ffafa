package config

import (
	"fmt"
	"reflect"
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
	for _, profile := range []Profile{ProfileInstant, ProfileFast, ProfileDefault, ProfileRelaxed} {
		row := fmt.Sprintf("| `%s` |", profile)
		for _, value := range reflect.ValueOf(timings(profile.Timing())).Fields() {
			row += fmt.Sprintf(" %v |", value)
		}
		rows = append(rows, row)
	}
	for field := range reflect.TypeFor[timings]().Fields() {
		key := field.Tag.Get("yaml")
		_, err := Parse([]byte(key + ": 0s"))
		_, limits, _ := strings.Cut(fmt.Sprint(err), "out of range; use ")
		rows = append(rows, strings.ReplaceAll(fmt.Sprintf("| `%s` | %s |", key, limits), "m0s", "m"))
	}
	text := read(t, reference)
	for _, row := range rows {
		if !strings.Contains(text, row) {
			t.Errorf("the reference has no row that starts %s", row)
		}
	}
}
