package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/picket-dev/picket/agent/internal/core"
)

// The files in Options.RunDir that hold a core.Handover. Their names and words carry the format's version.
const (
	// stopFile says that the agent was to stop. It holds uninstallWord if all were.
	stopFile      = "stopping"
	uninstallWord = "uninstall.v1\n"
	// shutdownFile says that the machine is shutting down.
	shutdownFile = "shutdown.v1"
	podFile      = "agent-pod.v1"
	anchorFile   = "anchor.v1"
)

// handover keeps what this agent leaves for the next. The files are on a tmpfs, so the loop may write them.
type handover struct {
	*process
	stored core.Handover
}

// loadHandover takes a file that cannot be read for one that is absent, as most are.
func loadHandover(p *process) *handover {
	read := func(name string) (string, bool) {
		content, err := os.ReadFile(filepath.Join(p.opts.RunDir, name))
		return string(content), err == nil
	}
	pod, _ := read(podFile)
	anchor, _ := read(anchorFile)
	word, stopping := read(stopFile)
	_, shutdown := read(shutdownFile)
	return &handover{p, core.Handover{
		Pod: core.PodUID(pod), Stopping: stopping, Uninstall: word == uninstallWord, Shutdown: shutdown, Anchor: core.PodUID(strings.TrimSpace(anchor)),
	}}
}

func (h *handover) store(next core.Handover) {
	was := h.stored
	h.stored = next
	if next.Stopping != was.Stopping || next.Uninstall != was.Uninstall {
		var word string
		if next.Uninstall {
			word = uninstallWord
		}
		h.replace(stopFile, next.Stopping, word)
	}
	if next.Shutdown != was.Shutdown {
		h.replace(shutdownFile, next.Shutdown, "")
	}
	if next.Pod != was.Pod {
		h.replace(podFile, true, string(next.Pod))
	}
	if next.Anchor != was.Anchor {
		h.replace(anchorFile, next.Anchor != "", string(next.Anchor)+"\n")
	}
}

// replace removes the file first, so that a failed write cannot leave the old word standing.
func (h *handover) replace(name string, exists bool, content string) {
	path := filepath.Join(h.opts.RunDir, name)
	err := os.Remove(path)
	if exists {
		err = os.WriteFile(path, []byte(content), 0o600)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		h.log.Warn("Cannot leave word for the next agent", "error", err)
	}
}
