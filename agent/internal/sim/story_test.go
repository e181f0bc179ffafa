package sim

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "write the transcripts in testdata again")

// TestStories plays each file in testdata. Its indented lines are the transcript,
// and the rest is the script.
func TestStories(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	bugs, _ := filepath.Glob("testdata/*/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no stories: %v", err)
	}
	for _, file := range append(files, bugs...) {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			var script, got strings.Builder
			for line := range strings.Lines(string(want)) {
				if !strings.HasPrefix(line, " ") {
					script.WriteString(line)
				}
			}
			if _, err := Play(script.String(), Options{Transcript: &got, Verbose: *trace}); err != nil {
				t.Fatalf("%v\n%s", err, got.String())
			}
			switch {
			case *trace:
				t.Log("\n" + got.String())
			case *update:
				if err := os.WriteFile(file, []byte(got.String()), 0o644); err != nil {
					t.Fatal(err)
				}
			case *transcripts:
				if diff := cmp.Diff(string(want), got.String()); diff != "" {
					t.Errorf("the transcript has changed; if that is right, run with -update (-want +got):\n%s", diff)
				}
			}
		})
	}
}

var (
	trace       = flag.Bool("writes", false, "show every Lease write in a story or a replay")
	transcripts = flag.Bool("transcripts", true, "compare transcripts, as well as checking the promises")
)
