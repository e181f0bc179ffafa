package agent

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/picket-dev/picket/agent/internal/core"
)

func inRunDir(t *testing.T) *process {
	return &process{opts: Options{RunDir: t.TempDir()}, log: slog.New(slog.DiscardHandler)}
}

func TestNextAgentReadsEachHandover(t *testing.T) {
	p := inRunDir(t)
	h := loadHandover(p)
	for _, want := range []core.Handover{
		{}, {Pod: "first"}, {Pod: "first", Stopping: true}, {Pod: "first", Stopping: true, Uninstall: true}, {Pod: "second"}, {Anchor: "a"}, {},
	} {
		h.store(want)
		if got := loadHandover(p).stored; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestHandoverOfVersion1(t *testing.T) {
	p := inRunDir(t)
	for name, content := range map[string]string{"stopping": "uninstall.v1\n", "agent-pod.v1": "pod", "anchor.v1": "anchor\n"} {
		if err := os.WriteFile(filepath.Join(p.opts.RunDir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := loadHandover(p).stored, (core.Handover{Pod: "pod", Stopping: true, Uninstall: true, Anchor: "anchor"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
