package config

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/picket-dev/picket/agent/internal/core"
)

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func parse(t *testing.T, text string) Config {
	t.Helper()
	c, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, text)
	}
	return c
}

func same(t *testing.T, want, got Config) {
	t.Helper()
	byText := cmp.Comparer(func(a, b labels.Selector) bool {
		return (a == nil) == (b == nil) && (a == nil || a.String() == b.String())
	})
	if diff := cmp.Diff(want, got, byText); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func TestEveryKey(t *testing.T) {
	selector, err := labels.Parse("app=cache,tier!=db")
	if err != nil {
		t.Fatal(err)
	}
	const ms = time.Millisecond
	same(t, Config{
		Requests: defaultRequests(),

		Profile:   ProfileFast,
		Timing:    core.Timing{Term: 3000 * ms, Margin: 4750 * ms, Heartbeat: 250 * ms, Suspect: 1000 * ms, Renewal: 5000 * ms, Grace: 6000 * ms},
		KillAfter: 90 * time.Second, DryRun: true, TwoNodes: true, DefaultMode: core.ModeStrict,
		Rules: []Rule{
			{Namespaces: []string{"monitoring", "logging"}, Mode: core.ModeExempt},
			{Selector: selector, Mode: core.ModePause},
		},
		GossipPort: 7000, MetricsPort: 7001, ControllerPort: 7002,
		RuntimeSocket: "/run/k3s/containerd/containerd.sock",
		APIServers:    []string{"api.example.com:6443", "[fd00::1]:6443"},
		Watchdog:      Watchdog{Device: "/dev/watchdog0", Timeout: 4 * time.Second},
	}, parse(t, read(t, "testdata/full.yaml")))
}

func TestEncodingsReadTheSame(t *testing.T) {
	text := read(t, "testdata/full.yaml")
	wide := func(order binary.AppendByteOrder, s string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune(s)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	for name, variant := range map[string]string{
		"BOM":              "\ufeff" + text,
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"UTF-16LE":         wide(binary.LittleEndian, "\ufeff"+crlf),
		"UTF-16BE":         wide(binary.BigEndian, "\ufeff"+text),
		"separators":       "---\n" + text + "---\n# nothing more\n",
		"upper-case value": regexp.MustCompile(`fast|true|strict|exempt|monitoring|example|\b\d+m?s`).ReplaceAllStringFunc(text, strings.ToUpper),
	} {
		t.Run(name, func(t *testing.T) { same(t, parse(t, text), parse(t, variant)) })
	}
	// Without a mark, nothing says that a file is UTF-16.
	refused(t, wide(binary.LittleEndian, text), 1, "save the file as UTF-8")
	refused(t, wide(binary.BigEndian, text), 1, "save the file as UTF-8")
}

// spellings maps a text to a plainer one that means the same.
var spellings = map[string]string{
	"# only a\u00a0comment\n": "",
	"---\n":                   "",
	"{}":                      "",
	"rules:\napiServers:\nwatchdog:\nruntimeSocket:\n": "",

	`dryRun: "Yes"`:                          "dryRun: true",
	"gossipPort: 0100":                       "gossipPort: 100",
	"link:\n  multiKueue:\n":                 "link: {multiKueue: {}}",
	"requests:\n  etcd:\n":                   "",
	"dryRun: off":                            "dryRun: false",
	"term: 7.5 s":                            "term: 7500ms",
	"{\n\t\"gossipPort\": \"80\"\n}":         "gossipPort: 80",
	"runtimeSocket: unix:///run/c.sock":      "runtimeSocket: /run/c.sock",
	"apiServers: [https://API.example:443/]": "apiServers: [api.example:443]",
	"watchdog: {device: /dev/watchdog}":      "watchdog: {device: /dev/watchdog, timeout: 10s}",
	"term: &t 10s\nrenewal: *t":              "term: 10s\nrenewal: 10s",

	"rules: [{mode: pause, selector: {matchLabels: {a: B}, matchExpressions: [{key: c, operator: NotIn, values: [d]}]}}]": "rules: [{mode: pause, selector: 'a=B,c notin (d)'}]",
}

func TestSpellings(t *testing.T) {
	same(t, Default(), parse(t, ""))
	for text, plain := range spellings {
		same(t, parse(t, plain), parse(t, text))
	}
}

func TestProfilesPassTheirOwnChecks(t *testing.T) {
	for _, profile := range []Profile{ProfileInstant, ProfileFast, ProfileDefault, ProfileRelaxed} {
		c := parse(t, "profile: "+string(profile))
		if c.Timing != profile.Timing() {
			t.Errorf("%s: got %+v", profile, c.Timing)
		}
		same(t, c, parse(t, string(c.YAML())))
	}
}

func TestTimingsAtTheirLimitsPass(t *testing.T) {
	parse(t, "{term: 3s, suspectAfter: 1s, heartbeat: 500ms, margin: 280ms, grace: 2s}")
	parse(t, "{term: 1s, suspectAfter: 100ms, heartbeat: 50ms, margin: 260ms, grace: 1s, renewal: 1s}")
}

func TestLoad(t *testing.T) {
	c, err := Load("")
	if err != nil {
		t.Fatal(err)
	}
	same(t, Default(), c)

	path := filepath.Join(t.TempDir(), "config.yaml")
	if _, err := Load(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if err := os.WriteFile(path, []byte("profile: fast\nterm: 5\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	want := path + ":2: term: 5 has no unit; write 5s or 5ms"
	if _, err := Load(path); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(read(f, "testdata/full.yaml"))
	f.Add(read(f, "testdata/addons.yaml"))
	for text := range spellings {
		f.Add(text)
	}
	for _, tt := range refusals {
		f.Add(tt.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse([]byte(text))
		if err != nil {
			if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Line < 1 || refusal.Line > len(text)+1 {
				t.Fatalf("no line of the file in: %v", err)
			}
			return
		}
		if timing := c.Timing; timing.Term < core.MinTerm || timing.Margin <= c.Watchdog.Timeout+timing.Term/100 {
			t.Fatalf("accepted %+v", c)
		}
		same(t, c, parse(t, string(c.YAML())))
	})
}
