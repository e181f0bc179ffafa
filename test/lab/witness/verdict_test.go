package witness

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func at(second int) time.Time { return time.Unix(int64(second), 0) }

// process gives a and A the same pod: a container that restarted in place.
func process(c rune) Identity {
	return Identity{PodUID: strings.ToLower(string(c)), Process: string(c)}
}

// story reads one second per character: a letter is that process's write, a dot is silence.
func story(s string) Log {
	var l Log
	for i, c := range s {
		if c != '.' {
			l = append(l, Record{Time: at(i), Event: Write, By: process(c)})
		}
	}
	return l
}

func check(t *testing.T, name string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got %v, want %q", name, err, want)
	}
}

func TestOrdered(t *testing.T) {
	for s, want := range map[string]string{
		"aa..bb":  "",
		"aabbcc":  "",
		"aabab":   "two writers",
		"aabbb.a": "two writers",
		"aabbA":   "two writers",
		"aabcbc":  "two writers",
		"aaaa":    "no pod took over",
		"aaAA":    "no pod took over",
		"bbcc":    "never wrote",
		"":        "nothing wrote",
	} {
		_, err := story(s).Ordered(process('a'))
		check(t, s, err, want)
	}
	if h, _ := story("aa..bb").Ordered(process('a')); h.Gap() != 3*time.Second {
		t.Errorf("gap = %s, want 3s", h.Gap())
	}
}

func TestUntouched(t *testing.T) {
	for s, want := range map[string]string{
		"aaaaaaaa": "",
		"baa.aaab": "",
		"aa..aaaa": "silent",
		"aaaa....": "silent",
		"aaaaAAAA": "took over",
		"aaAAAAAA": "took over",
		"..aaaaaa": "nothing had written",
		"aa......": "nothing wrote after",
	} {
		check(t, s, story(s).Untouched(at(1), at(6), 2*time.Second), want)
	}
}

func TestReadSkipsOnlyAnUnfinishedLine(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(t, "create", err, "")
	check(t, "append", Append(f, Record{Event: Write, By: process('a')}), "")
	_, err = f.WriteString(`{"v":1,`)
	check(t, "write", err, "")
	if l, err := Read(f.Name()); err != nil || len(l) != 1 || l[0].By != process('a') {
		t.Errorf("got %v, %v; want the one finished record", l, err)
	}
	_, err = f.WriteString("\n")
	check(t, "write", err, "")
	_, err = Read(f.Name())
	check(t, "a broken line", err, "log:2")
	check(t, "close", f.Close(), "")
}
