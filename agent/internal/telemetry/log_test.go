package telemetry

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
)

// stuckWriter blocks until it is let go, like a pipe that nobody reads.
type stuckWriter struct {
	letGo chan struct{}
	bytes.Buffer
}

func (w *stuckWriter) Write(p []byte) (int, error) {
	<-w.letGo
	return w.Buffer.Write(p)
}

func TestStuckLogBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &stuckWriter{letGo: make(chan struct{})}
		q := &queue{lines: make(chan logLine, logBacklog)}
		defer close(q.lines)
		go q.drain(w)
		log := slog.New(slog.NewJSONHandler(q, nil))

		log.Info("kept")
		synctest.Wait()
		for range logBacklog + 7 {
			log.Info("kept")
		}
		q.flush()
		close(w.letGo)
		synctest.Wait()

		if kept := strings.Count(w.String(), `"kept"`); kept != logBacklog+1 || !strings.Contains(w.String(), `"lines":7}`) {
			t.Errorf("kept %d lines, want %d and word of 7 dropped", kept, logBacklog+1)
		}
	})
}
