package witness

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrOverlap marks a verdict that found two writers.
var ErrOverlap = errors.New("two writers")

const stamp = "15:04:05.000"

// NoOverlap checks that no process ever wrote again once another had written after it.
func (l Log) NoOverlap() error {
	writes := l.Only(Write)
	if len(writes) == 0 {
		return errors.New("nothing wrote")
	}
	succeeded := map[Identity]bool{}
	for i := 1; i < len(writes); i++ {
		prev, r := writes[i-1], writes[i]
		if succeeded[r.By] {
			return fmt.Errorf("%w: %s wrote at %s, after %s", ErrOverlap, r.By, r.Time.Format(stamp), prev.By)
		}
		if r.By != prev.By {
			succeeded[prev.By] = true
		}
	}
	return nil
}

// Handover is the passing of a workload from one pod to the next.
type Handover struct {
	LastOld, FirstNew Record
}

// Gap is how long nothing wrote.
func (h Handover) Gap() time.Duration { return h.FirstNew.Time.Sub(h.LastOld.Time) }

// Ordered checks that another pod took over from old's, that old's pod never
// wrote again, in any process, and that no two processes ever overlapped.
func (l Log) Ordered(old Identity) (Handover, error) {
	if err := l.NoOverlap(); err != nil {
		return Handover{}, err
	}
	writes := l.Only(Write)
	start := slices.IndexFunc(writes, func(r Record) bool { return r.By == old })
	if start < 0 {
		return Handover{}, fmt.Errorf("%s never wrote", old)
	}
	writes = writes[start:]
	next := slices.IndexFunc(writes, func(r Record) bool { return r.By.PodUID != old.PodUID })
	if next < 0 {
		return Handover{}, fmt.Errorf("no pod took over from %s", old)
	}
	for _, r := range writes[next:] {
		if r.By.PodUID == old.PodUID {
			return Handover{}, fmt.Errorf("%w: %s wrote at %s, after its replacement %s", ErrOverlap, r.By, r.Time.Format(stamp), writes[next].By)
		}
	}
	return Handover{LastOld: writes[next-1], FirstNew: writes[next]}, nil
}

// Untouched checks that one process wrote all the way from from to to, and was
// never silent for longer than maxGap. Take to before reading the log.
func (l Log) Untouched(from, to time.Time, maxGap time.Duration) error {
	writes := l.Only(Write)
	first := slices.IndexFunc(writes, func(r Record) bool { return r.Time.After(from) })
	if first < 0 {
		return fmt.Errorf("nothing wrote after %s", from.Format(stamp))
	}
	if first == 0 {
		return fmt.Errorf("nothing had written by %s", from.Format(stamp))
	}
	// Starting at the last write before from catches a restart right at the start.
	prev := writes[first-1]
	for _, r := range writes[first:] {
		if r.Time.After(to) {
			break
		}
		if r.By != prev.By {
			return fmt.Errorf("%s took over from %s at %s", r.By, prev.By, r.Time.Format(stamp))
		}
		if err := silence(prev, r.Time, maxGap); err != nil {
			return err
		}
		prev = r
	}
	return silence(prev, to, maxGap)
}

func silence(last Record, until time.Time, maxGap time.Duration) error {
	if gap := until.Sub(last.Time); gap > maxGap {
		return fmt.Errorf("%s was silent for %s from %s", last.By, gap.Round(time.Millisecond), last.Time.Format(stamp))
	}
	return nil
}
