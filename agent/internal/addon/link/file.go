package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/core"
)

// gateFile carries the link's permits to the next agent, so that a restart neither
// pauses a pod nor lets one go. It is in the run folder, so writing it cannot hang.
type gateFile struct {
	Version int           `json:"version"`
	BootID  core.BootID   `json:"bootID"`
	Gate    protocol.Gate `json:"gate"`
}

const gateVersion = 1

func (l *inAgent) gatePath() string { return filepath.Join(l.RunDir, "link.json") }

func (l *inAgent) saveGate() {
	data, err := json.Marshal(gateFile{gateVersion, l.BootID, l.gate})
	if err == nil {
		err = renameio.WriteFile(l.gatePath(), data, 0o600, renameio.WithTempDir(l.RunDir))
	}
	if err != nil {
		l.Log.Warn("Cannot leave the link's permits for the next agent", "error", err)
	}
}

func (l *inAgent) loadGate() {
	var file gateFile
	data, err := os.ReadFile(l.gatePath())
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		l.IgnoreFile(fmt.Errorf("%s: %w", l.gatePath(), err))
	case file.Version != gateVersion:
		l.IgnoreFile(fmt.Errorf("%s has version %d, and this picket reads %d", l.gatePath(), file.Version, gateVersion))
	case file.BootID == l.BootID:
		if l.gate = file.Gate; !l.StandIn {
			l.gate.LeftAt = 0
		}
	}
}
