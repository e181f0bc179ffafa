// Package witness records what workloads did, on a disk that no partition
// cuts, and judges the record.
//
// All processes of a workload append to one file, so the order of its lines is
// the order in which the writes happened, whatever their timestamps say.
package witness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

const version = 1

// Event says what a record stands for.
type Event string

// A writer records Write. A client records the rest.
const (
	Write   Event = "write"
	Connect Event = "connect"
	Answer  Event = "answer"
	Reset   Event = "reset"
)

// Identity names one process. A container that restarts in place keeps all but Process.
type Identity struct {
	Node    string `json:"node"`
	Pod     string `json:"pod"`
	PodUID  string `json:"podUID"`
	Process string `json:"process"`
}

func (id Identity) String() string {
	return fmt.Sprintf("%s on %s (process %s)", id.Pod, id.Node, id.Process)
}

// Record is one line of the witness.
type Record struct {
	Version int       `json:"v"`
	Time    time.Time `json:"time"`
	Event   Event     `json:"event"`
	By      Identity  `json:"by"`
	// Server is who gave an Answer.
	Server Identity `json:"server,omitzero"`
	// Detail is the local address of a Connect, or the error of a Reset.
	Detail string `json:"detail,omitempty"`
}

// Append stamps a record and adds it, in one write, to a file opened with O_APPEND.
func Append(f *os.File, r Record) error {
	r.Version, r.Time = version, time.Now()
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = f.Write(append(line, '\n'))
	return err
}

// Log is a workload's records, in the order in which they were written.
type Log []Record

// Read loads a witness file. A missing file is an empty log.
func Read(path string) (Log, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var log Log
	// A last line without its newline is still being written.
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var r Record
		if err := json.Unmarshal(line, &r); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, len(log)+1, err)
		}
		if r.Version != version {
			return nil, fmt.Errorf("%s:%d: unknown version %d", path, len(log)+1, r.Version)
		}
		log = append(log, r)
	}
	return log, nil
}

// Where returns the records that keep accepts.
func (l Log) Where(keep func(Record) bool) Log {
	var out Log
	for _, r := range l {
		if keep(r) {
			out = append(out, r)
		}
	}
	return out
}

// Only returns the records of one event.
func (l Log) Only(e Event) Log { return l.Where(func(r Record) bool { return r.Event == e }) }

// Since returns the records stamped at or after t.
func (l Log) Since(t time.Time) Log {
	return l.Where(func(r Record) bool { return !r.Time.Before(t) })
}

// Last returns the newest record, if there is one.
func (l Log) Last() (Record, bool) {
	if len(l) == 0 {
		return Record{}, false
	}
	return l[len(l)-1], true
}
