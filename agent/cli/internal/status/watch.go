package status

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"time"

	"golang.org/x/term"

	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/clock"
)

const (
	minPause = time.Second
	// pauseFactor keeps a watch of a large cluster from asking most of the time.
	pauseFactor = 4
	clearScreen = "\x1b[H\x1b[2J"
)

// watch redraws a terminal, and gives anything else a report for each change. It
// outlasts an outage, which is when people watch, and returns the last verdict.
func (o Options) watch(ctx context.Context, w io.Writer, ask source) (protected bool, err error) {
	file, isFile := w.(*os.File)
	redraw := isFile && !o.JSON && term.IsTerminal(int(file.Fd()))
	var shown standing.Report
	unknown := errors.New("interrupted before the first report")
	for pause := time.Duration(0); clock.Sleep(ctx, pause); {
		began := time.Now()
		report, err := ask.within(ctx, timeout)
		if ctx.Err() != nil {
			break
		}
		pause = max(minPause, pauseFactor*time.Since(began))
		if unknown = err; err != nil {
			report, pause = standing.Unknown(err), minPause
		}
		if !redraw && reflect.DeepEqual(ageless(report), shown) {
			continue
		}
		shown = ageless(report)

		var frame bytes.Buffer
		switch now := time.Now().Format(time.TimeOnly); {
		case redraw:
			frame.WriteString(clearScreen + now + "  ")
		case !o.JSON:
			frame.WriteString("--- " + now + "\n")
		}
		if err := o.print(&frame, report); err != nil {
			return false, err
		}
		if _, err := frame.WriteTo(w); err != nil {
			return false, err
		}
	}
	return shown.Protected, unknown
}

// ageless leaves out what changes with time alone.
func ageless(report standing.Report) standing.Report {
	report.Nodes = slices.Clone(report.Nodes)
	for i := range report.Nodes {
		node := &report.Nodes[i]
		if node.AgeSeconds = 0; node.Reason == standing.ReasonStale {
			node.Detail = ""
		}
	}
	return report
}
