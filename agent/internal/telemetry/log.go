// Package telemetry is how picket's processes are seen from outside: their log,
// and their HTTP endpoint for metrics and health. Neither can block a decision.
package telemetry

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/deploy"
)

// Version is picket's release.
const Version = deploy.Version

const (
	logBacklog = 512
	flushTime  = 100 * time.Millisecond
)

// NewLogger returns a JSON logger that drops lines when w is stuck, as a
// container's log is when its runtime hangs. Call flush before exiting.
func NewLogger(w io.Writer, level slog.Level) (log *slog.Logger, flush func()) {
	q := &queue{lines: make(chan logLine, logBacklog)}
	go q.drain(w)
	return slog.New(slog.NewJSONHandler(q, &slog.HandlerOptions{Level: level})), q.flush
}

type logLine struct {
	text []byte
	// written, if set, is closed once everything before the line is out.
	written chan struct{}
}

type queue struct {
	lines   chan logLine
	dropped atomic.Uint64
}

func (q *queue) Write(text []byte) (int, error) {
	select {
	case q.lines <- logLine{text: bytes.Clone(text)}:
	default:
		q.dropped.Add(1)
	}
	return len(text), nil
}

func (q *queue) drain(w io.Writer) {
	for line := range q.lines {
		// There is nowhere left to report a failure to log.
		_, _ = w.Write(line.text)
		if n := q.dropped.Swap(0); n > 0 {
			_, _ = fmt.Fprintf(w, `{"level":"WARN","msg":"Dropped log lines while the log was stuck","lines":%d}`+"\n", n)
		}
		if line.written != nil {
			close(line.written)
		}
	}
}

func (q *queue) flush() {
	written := make(chan struct{})
	select {
	case q.lines <- logLine{written: written}:
	default:
	}
	select {
	case <-written:
	case <-time.After(flushTime):
	}
}
