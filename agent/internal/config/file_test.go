package config

import (
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/picket-dev/picket/agent/internal/core"
)

// An agent keeps a printed copy of its config, and the next release must read it.
func TestCopiesOfThePreviousReleaseLoadAndPrintAlike(t *testing.T) {
	unquoted := strings.NewReplacer(`"`, "", `'`, "").Replace
	for _, name := range []string{"empty.yaml", "full.yaml", "addons.yaml"} {
		t.Run(name, func(t *testing.T) {
			c, previous := parse(t, read(t, "testdata/"+name)), read(t, "testdata/printed-0.2.0/"+name)
			// A copy spells out the default mode of its release, and has no killAfter.
			if c.KillAfter = Default().KillAfter; c.DefaultMode == Default().DefaultMode {
				c.DefaultMode = core.ModeFence
			}
			same(t, c, parse(t, previous))
			same(t, c, parse(t, string(c.YAML())))
			printed := strings.Replace(string(c.YAML()), "killAfter: 5m0s\n", "", 1)
			if diff := cmp.Diff(unquoted(previous), unquoted(printed)); diff != "" {
				t.Errorf("more than the quotes and killAfter differ (-previous +now):\n%s", diff)
			}
		})
	}
}

func TestEveryFieldSaysWhatItIs(t *testing.T) {
	var visit func(section reflect.Type)
	visit = func(section reflect.Type) {
		for field := range section.Fields() {
			is, item := field.Tag.Get("is"), field.Type
			if kind := item.Kind(); kind == reflect.Slice || kind == reflect.Pointer {
				item = item.Elem()
			}
			if is == "" && item.Kind() == reflect.Struct {
				visit(item)
			} else if _, known := scalars[is]; !known {
				t.Errorf("%s.%s is %q, which is not in scalars", section, field.Name, is)
			}
		}
	}
	visit(reflect.TypeFor[file]())
	visit(reflect.TypeFor[manifestSelector]())
}
