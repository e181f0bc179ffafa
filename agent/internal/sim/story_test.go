package sim

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var (
	update = flag.Bool("update", false, "write the transcripts in testdata again")
	trace  = flag.Bool("writes", false, "show every Lease write in a story or a replay")
)

// storySeeds is under how many other seeds a story must keep the promises too.
// Its transcript is that of seed 0.
const storySeeds = 5

// TestStories plays each file in testdata. Its indented lines are the transcript,
// and the rest is the script.
func TestStories(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	more, _ := filepath.Glob("testdata/*/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no stories: %v", err)
	}
	for _, file := range append(files, more...) {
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
			for seed := uint64(storySeeds); ; seed-- {
				got.Reset()
				if _, err := Play(script.String(), Options{Seed: seed, Transcript: &got, Verbose: *trace}); err != nil {
					t.Fatalf("seed %d: %v\n%s", seed, err, got.String())
				}
				if seed == 0 {
					break
				}
			}
			switch {
			case *trace:
				t.Log("\n" + got.String())
			case *update:
				if err := os.WriteFile(file, []byte(got.String()), 0o644); err != nil {
					t.Fatal(err)
				}
			default:
				if diff := cmp.Diff(string(want), got.String()); diff != "" {
					t.Errorf("the transcript has changed; if that is right, run with -update (-want +got):\n%s", diff)
				}
			}
		})
	}
}
