package config

import (
	"errors"
	"strings"
	"testing"
)

// Each text is refused on its line, with the cause.
var refusals = []struct {
	text  string
	line  int
	cause string
}{
	{"profile: fast\ndryrun: true", 2, `unknown key "dryrun" in the config; did you mean "dryRun"?`},
	{"suspect_after: 1s", 1, `did you mean "suspectAfter"?`},
	{"trem: 5s", 1, `did you mean "term"?`},
	{"colour: red", 1, "use one of apiServers, controllerPort,"},
	{"rules:\n  - namespace: a", 2, `did you mean "namespaces"?`},
	{"dryRun: true\n\ndryRun: false", 3, `"dryRun" is already set on line 1`},
	{"apiVersion: v1\nkind: ConfigMap", 1, "Kubernetes manifest"},
	{"version: 2", 1, "upgrade picket"},
	{"profile: fast\n---\ndryRun: true", 2, "second document"},

	{"profile: fast\nwatchdog:\n\tdevice: /dev/watchdog\n", 3, "tab"},
	{"profile: fast\n\tdryRun: true\n", 2, "tab"},
	{"profile: fast\n  dryRun: true\nterm: 5s\n", 2, "not valid YAML"},
	{"rules:\n  - mode: pause\n    namespaces: [a]\n   selector: b\nterm: 5s\n", 4, "not valid YAML"},
	{"profile: fast\nterm: *nowhere\ngrace: 9s\n", 2, "unknown anchor"},
	{"profile: fast\n# caf\xe9\n", 2, "not valid UTF-8"},
	{"profile: fast\nterm: 5s\x1a", 2, "U+001A"},
	{"\xff\xfea", 1, "UTF-16"},
	{"dryRun:\u00a0true\nterm: 5s", 1, "U+00A0"},
	{"dryRun:true\n\nterm: 5s", 1, "a colon and a space"},
	{"term: 5s\ndryRun=true\ngrace: 9s", 2, "a colon and a space"},
	{"dryRun:true", 1, "a space after each colon"},
	{"- dryRun: true", 1, "not a list"},
	{"? [a]\n: b", 1, "expected a key"},

	{"profile: fsat", 1, `did you mean "fast"?`},
	{"defaultMode: kill", 1, "use one of fence, strict, pause, exempt"},
	{"dryRun:", 1, "has no value"},
	{"profile: fast\ndryRun:\n\nterm: 5s\n", 2, "has no value"},
	{"dryRun: 1", 1, "expected true or false"},
	{"term: 5", 1, "write 5s or 5ms"},
	{"term: 1,5s", 1, "expected a duration"},
	{"term: 1 5s", 1, "expected a duration"},
	{"term: [5s]", 1, "not a list"},
	{"gossipPort: 65536", 1, "expected a port"},
	{"gossipPort: 0", 1, "expected a port"},
	{"\nmetricsPort: 9959", 2, "metricsPort and controllerPort are both 9959"},
	{"runtimeSocket: run/c.sock", 1, "absolute path"},
	{"apiServers: a:1", 1, "expected a list"},
	{"apiServers:\n  - a:1\n  - 10.0.0.1", 3, "expected host:port"},
	{"apiServers: [':6443']", 1, "expected host:port"},
	{"watchdog: true", 1, `"key: value" lines`},
	{"watchdog:\n  timeout: 5s", 2, "without a device"},
	{"watchdog:\n  device: /dev/watchdog\n  timeout: 1.5s", 3, "whole seconds; write 2s"},

	{"term: 499ms", 1, "use 500ms to 5m0s"},
	{"term: 500m", 1, "out of range"},
	{"grace: -4s", 1, "out of range"},
	{"term: 4s\ndryRun: true", 1, "suspectAfter (1.5s, from profile default) is over a third of term (4s)"},
	{"heartbeat: 301ms\nprofile: fast", 1, "is over half of suspectAfter (600ms, from profile fast)"},
	{"\nmargin: 149ms", 2, "raise margin to 150ms"},
	{"term: 2m\nwatchdog: {device: /dev/watchdog}", 1, "raise margin to 1.3s"},
	{"\ngrace: 2.9s", 2, "raise grace to 3s"},

	{"rules:\n  - mode: exempt", 2, "would match every pod"},
	{"rules:\n  - namespaces: [a]", 2, "has no mode"},
	{"rules:\n  - selector: a\n    namespaces: []\n    mode: exempt", 3, "the list is empty"},
	{"rules:\n  - selector: {}\n    mode: exempt", 2, "it is empty"},
	{"rules:\n  - selector: ''\n    mode: exempt", 2, "it is empty"},
	{"rules:\n  - selector: !canary a\n    mode: exempt", 2, "put the value in quotes"},
	{"rules:\n  - selector: a in b\n    mode: exempt", 2, "expected a label selector"},
	{"rules:\n  - selector: {app: db}\n    mode: exempt", 2, "use one of matchExpressions, matchLabels"},
	{"rules:\n  - selector: {matchExpressions: [{key: a, operator: In}]}", 2, "can't be empty"},
	{"rules:\n  - namespaces: [kube-*]", 2, "exact name"},
	{"rules:\n  -\n", 2, "would match every pod"},
	{"rules:\n  - namespaces: [a]\n    selector:\n    mode: exempt", 3, "has no value"},
	{"rules:\n  - namespaces: [a, ~]\n    mode: exempt", 2, "has no value"},
	{"rules: &r [*r]", 1, "not a list"},
}

func refused(t *testing.T, text string, line int, cause string) {
	t.Helper()
	_, err := Parse([]byte(text))
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Line != line || !strings.Contains(refusal.Cause, cause) {
		t.Errorf("%.100q:\n got %v\nwant line %d, with %q", text, err, line, cause)
	}
}

func TestRefusals(t *testing.T) {
	for _, tt := range refusals {
		refused(t, tt.text, tt.line, tt.cause)
	}
}

func TestSizeIsBounded(t *testing.T) {
	refused(t, strings.Repeat("#\n", maxSize), 1, "over 256 KiB")
	rule := "&r {mode: pause, namespaces: [" + strings.Repeat("a,", 1000) + "]}"
	refused(t, "rules: ["+rule+strings.Repeat(",*r", 10000)+"]", 1, "aliases expand")
	refused(t, "rules: ["+rule+strings.Repeat(",*r", 100)+"]", 1, "written out in full")
	refused(t, "rules: "+strings.Repeat("[", 20000), 1, "not valid YAML")
}
