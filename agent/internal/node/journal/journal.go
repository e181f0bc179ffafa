// Package journal keeps a node's own account of what happened to it, on its disk.
// Nothing can scrape a node that is cut off, and its Events are lost if it reboots
// before it is back. No decision reads the journal.
//
// It is two files of JSON lines. A line that a power cut has torn costs that line alone.
package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// Route is where an agent serves its journal, without the names of pods.
	Route = "/journal"

	version     = 1
	currentFile = "journal.jsonl"
	olderFile   = "journal.1.jsonl"
	// maxFile bounds each of the two files, and maxLine one entry.
	maxFile = 256 << 10
	maxLine = 16 << 10
)

// Kind names a moment. Each core.EventKind is one too.
type Kind string

// The kinds that the core has no event for.
const (
	Started Kind = "Started"
	// LastGrant and LastWrite are written with a verdict, and dated back.
	LastGrant Kind = "LastGrant"
	LastWrite Kind = "LastWrite"
	// Trouble is the start of one, and TroubleOver the end of all.
	Trouble     Kind = "Trouble"
	TroubleOver Kind = "TroubleOver"
	SawRevoked  Kind = "SawRevoked"
	// WouldResume ends a verdict that a dry run has withheld.
	WouldResume Kind = "WouldResume"
	// Dropped stands for entries that a slow or failing disk could not take.
	Dropped Kind = "Dropped"
)

// Entry is one moment.
type Entry struct {
	Version int `json:"version"`
	// Time is by the node's wall clock.
	Time    time.Time   `json:"time"`
	Boot    core.BootID `json:"boot,omitempty"`
	Kind    Kind        `json:"kind"`
	Reason  core.Reason `json:"reason,omitempty"`
	Message string      `json:"message"`
	// Pods names the first of the pods that a verdict stops, and PodCount counts them all.
	Pods     []string `json:"pods,omitempty"`
	PodCount int      `json:"podCount,omitempty"`
}

// Journal is what could be read, in the order in which it was written.
type Journal struct {
	Version int     `json:"version"`
	Entries []Entry `json:"entries"`
	// Skipped counts the lines that are damaged, or of a later version.
	Skipped int `json:"skipped,omitempty"`
}

// Read reads the journal in an agent's state folder, whether or not the agent runs.
// If there is none the error is fs.ErrNotExist.
func Read(dir string) (Journal, error) {
	j := Journal{Version: version, Entries: []Entry{}}
	// In this order, a rotation between the two reads repeats a file and misses none.
	current, currentErr := readTail(filepath.Join(dir, currentFile))
	older, olderErr := readTail(filepath.Join(dir, olderFile))
	justRotated := errors.Is(currentErr, fs.ErrNotExist) && olderErr == nil
	if currentErr != nil && !justRotated {
		return j, fmt.Errorf("cannot read the journal: %w", currentErr)
	}
	if olderErr != nil && !errors.Is(olderErr, fs.ErrNotExist) {
		j.Skipped++
	}
	j.parse(older)
	if !bytes.HasPrefix(older, current) {
		j.parse(current)
	}
	return j, nil
}

func readTail(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, max(info.Size()-maxFile, 0), maxFile))
}

func (j *Journal) parse(data []byte) {
	for line := range bytes.Lines(data) {
		var e Entry
		if json.Unmarshal(line, &e) != nil || e.Version != version || e.Kind == "" || e.Time.IsZero() {
			j.Skipped++
			continue
		}
		j.Entries = append(j.Entries, e)
	}
}
