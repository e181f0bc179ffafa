package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	backlog   = 128
	closeWait = 200 * time.Millisecond
)

// Writer appends to a journal in the background. A disk that hangs or fails costs
// entries, and never time.
type Writer struct {
	dir     string
	boot    core.BootID
	log     *slog.Logger
	queue   chan Entry
	done    chan struct{}
	dropped atomic.Int64
}

// NewWriter returns a writer for the journal in a state folder. It does no I/O itself.
func NewWriter(dir string, boot core.BootID, log *slog.Logger) *Writer {
	w := &Writer{dir: dir, boot: boot, log: log, queue: make(chan Entry, backlog), done: make(chan struct{})}
	go w.run()
	return w
}

// Add queues an entry, which is dated now unless it has a time. It never blocks.
func (w *Writer) Add(e Entry) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	select {
	case w.queue <- e:
	default:
		w.dropped.Add(1)
	}
}

// Close gives the disk a moment to take what is queued. Nothing may be added after it.
func (w *Writer) Close() {
	close(w.queue)
	select {
	case <-w.done:
	case <-time.After(closeWait):
	}
}

func (w *Writer) run() {
	defer close(w.done)
	failing := false
	for first := range w.queue {
		batch := []Entry{first}
		for range len(w.queue) {
			batch = append(batch, <-w.queue)
		}
		lost := w.dropped.Swap(0)
		atStake := lost + int64(len(batch))
		if lost > 0 {
			batch = append(batch, Entry{Time: time.Now(), Kind: Dropped, Message: fmt.Sprintf("The disk did not take %d entries of the journal", lost)})
		}
		err := w.write(batch)
		if err != nil {
			w.dropped.Add(atStake)
			if !failing {
				w.log.Warn("Cannot write the journal", "error", err)
			}
		}
		failing = err != nil
	}
}

func (w *Writer) write(batch []Entry) error {
	var lines []byte
	durable := false
	for _, e := range batch {
		line := w.encode(e)
		if len(lines)+len(line) >= maxFile {
			w.dropped.Add(1)
			continue
		}
		lines = append(lines, line...)
		// A vote's entry is not synced. That would delay the vote's own write to the same disk,
		// and a release waits for that write.
		durable = durable || e.Kind != Kind(core.EventVoted)
	}
	return w.append(lines, durable)
}

func (w *Writer) encode(e Entry) []byte {
	e.Version, e.Boot, e.Time = version, w.boot, e.Time.UTC()
	line, _ := json.Marshal(e) // It fails only for a year beyond 9999, and the line is then skipped.
	if len(line) >= maxLine {
		e.Pods, e.Message = nil, fmt.Sprintf("%.1024s", e.Message)
		line, _ = json.Marshal(e)
	}
	return append(line, '\n')
}

// append opens the file each time, so it follows a rotation by another agent, or a deletion.
func (w *Writer) append(lines []byte, durable bool) (err error) {
	path := filepath.Join(w.dir, currentFile)
	var size int64
	if info, err := os.Stat(path); err == nil {
		size = info.Size()
	}
	if size+int64(len(lines)) >= maxFile {
		if err := os.Rename(path, filepath.Join(w.dir, olderFile)); err != nil {
			return err
		}
		size = 0
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	// A torn line must not swallow the next.
	var last [1]byte
	if _, err := file.ReadAt(last[:], size-1); err == nil && last[0] != '\n' {
		lines = append([]byte{'\n'}, lines...)
	}
	if _, err := file.Write(lines); err != nil || !durable && size > 0 {
		return err
	}
	if err := file.Sync(); err != nil || size > 0 {
		return err
	}
	folder, err := os.Open(w.dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
