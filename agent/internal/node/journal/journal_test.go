package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/picket-dev/picket/agent/internal/core"
)

var quiet = slog.New(slog.DiscardHandler)

func add(dir string, boot core.BootID, messages ...string) {
	w := NewWriter(dir, boot, quiet)
	for _, message := range messages {
		w.Add(Entry{Kind: Started, Message: message})
	}
	w.Close()
	<-w.done
}

func read(t *testing.T, dir string) (j Journal, messages []string) {
	t.Helper()
	j, err := Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range j.Entries {
		messages = append(messages, e.Message)
	}
	return j, messages
}

func store(t *testing.T, dir string, content []byte) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, currentFile), content, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestAPowerCutCostsOnlyTheLineThatItTears(t *testing.T) {
	dir := t.TempDir()
	add(dir, "first", "kept", "torn")
	whole, err := os.ReadFile(filepath.Join(dir, currentFile))
	if err != nil {
		t.Fatal(err)
	}
	for _, cut := range []int{2, 40, len(whole)/2 - 5} {
		// A filesystem may keep the file's length and lose its content.
		for _, padding := range []int{0, cut} {
			store(t, dir, slices.Concat(whole[:len(whole)-cut], make([]byte, padding)))
			add(dir, "second", "after")
			j, got := read(t, dir)
			if !slices.Equal(got, []string{"kept", "after"}) || j.Skipped != 1 || j.Entries[0].Boot != "first" || j.Entries[1].Boot != "second" {
				t.Errorf("cut by %d and padded by %d, it reads %+v", cut, padding, j)
			}
		}
	}
}

func TestJournalIsBoundedAndKeepsTheLatest(t *testing.T) {
	dir := t.TempDir()
	var all []string
	for round := range 12 {
		var messages []string
		for i := range 20 {
			messages = append(messages, fmt.Sprint(round, i, strings.Repeat("x", 4000)))
		}
		add(dir, "boot", messages...)
		all = append(all, messages...)
	}
	if _, got := read(t, dir); len(got) < 40 || len(got) >= len(all) || !slices.Equal(got, all[len(all)-len(got):]) {
		t.Errorf("it kept %d of %d entries, or not the latest", len(got), len(all))
	}
	add(dir, "boot", strings.Repeat("\x00", 2*maxFile))
	files, err := os.ReadDir(dir)
	if err != nil || len(files) != 2 {
		t.Fatalf("there are %v: %v", files, err)
	}
	for _, file := range files {
		if info, err := file.Info(); err != nil || info.Size() > maxFile || info.Mode() != 0o600 {
			t.Errorf("%v: %v", info, err)
		}
	}
}

func TestAStuckDiskBlocksNobodyAndTheLossIsRecorded(t *testing.T) {
	dir := t.TempDir()
	w := &Writer{dir: dir, log: quiet, queue: make(chan Entry, backlog), done: make(chan struct{})}
	for range backlog + 7 {
		w.Add(Entry{Kind: Started})
	}
	w.Close()
	w.run()
	if _, got := read(t, dir); len(got) != backlog+1 || !strings.Contains(got[backlog], " 7 entries") {
		t.Errorf("it has %d entries, and ends with %q", len(got), got[len(got)-1])
	}
}

func TestVersionOneKeepsOpening(t *testing.T) {
	dir := t.TempDir()
	if _, err := Read(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty folder gave %v", err)
	}
	store(t, dir, []byte(`{"version":1,"time":"2026-01-02T03:04:05.6Z","boot":"b","kind":"WouldFence","reason":"Isolated","message":"m","pods":["db/pg-0"],"podCount":3,"later":1}
{"version":2,"time":"2026-01-02T03:04:06Z","kind":"Fenced","message":"newer"}
`))
	j, got := read(t, dir)
	if len(got) != 1 || j.Skipped != 1 {
		t.Fatalf("it reads %+v", j)
	}
	if e := j.Entries[0]; e.Kind != "WouldFence" || e.Reason != core.ReasonIsolated || e.Boot != "b" || e.Pods[0] != "db/pg-0" || e.PodCount != 3 {
		t.Errorf("it reads %+v", e)
	}
}
