package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// observe runs act, and judges what each writer did meanwhile. None may overlap. In a blackout
// those in the default mode must keep their process. At other times those that are not on a
// touched node must keep it, and must not pause.
func (c *campaign) observe(touched []*lab.Node, blackout bool, act func() error) error {
	before := make([]witness.Identity, len(c.writers))
	marks := make([]int64, len(c.writers))
	for i, w := range c.writers {
		info, err := os.Stat(w.witnessFile())
		c.e.ok(err)
		before[i], marks[i] = w.process, info.Size()
	}
	from := time.Now()
	errs := []error{act()}
	to := time.Now()

	for i, w := range c.writers {
		log, err := w.readFrom(marks[i])
		c.e.ok(err)
		var harm error
		switch last, _ := log.Last(); {
		case blackout && w.fenceMode, slices.Contains(touched, c.e.Node(before[i].Node)):
		case last.By != before[i]:
			harm = fmt.Errorf("%s took over from %s", last.By, before[i])
		case !blackout:
			harm = log.Untouched(from, to, maxSilence)
		}
		if harm != nil {
			errs = append(errs, fmt.Errorf("the bystander %s was hurt: %w", w.Name, harm))
		}
		errs = append(errs, log.NoOverlap())
	}
	return errors.Join(errs...)
}

// demandNoOverlap reads each witness whole, and so also finds a process that woke many steps after it was replaced.
func (c *campaign) demandNoOverlap() {
	for _, w := range c.writers {
		if err := c.e.witness(w.Workload).NoOverlap(); err != nil {
			c.e.Errorf("%s: %v", w.Name, err)
		}
	}
}

func (w *campaignWriter) witnessFile() string {
	return filepath.Join(lab.WitnessDir, w.Namespace+"_"+w.Name+".log")
}

// readFrom returns the records from a few before an offset. Reading whole files
// after each step would take enough CPU to disturb the cluster.
func (w *campaignWriter) readFrom(offset int64) (log witness.Log, err error) {
	const fewRecords = 2 << 10
	f, err := os.Open(w.witnessFile())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if _, err := f.Seek(max(offset-fewRecords, 0), io.SeekStart); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(f)
	if err != nil {
		return nil, err
	}
	// The first line and the last may each be a part of one.
	_, data, _ = bytes.Cut(data, []byte("\n"))
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var r witness.Record
		if err := json.Unmarshal(line, &r); err != nil {
			return nil, err
		}
		log = append(log, r)
	}
	return log, nil
}
