package sim

import "github.com/picket-dev/picket/agent/internal/core"

type diskState string

const (
	diskOK   diskState = "ok"
	diskHang diskState = "hang"
	diskFail diskState = "fail"
)

// disk holds a node's state file.
type disk struct {
	stored *core.Stored
	state  diskState
	// used means that an agent has tried to store something. It outlives the loss of the state file.
	used bool
}

// save writes the state file. One that fails, or whose agent dies, may have
// reached the disk all the same.
func (a *agent) save(state core.Stored) {
	w, d := a.w, &a.node.disk
	a.saving, d.used = &state, true
	if w.audit != nil {
		w.audit.Stored(state)
	}
	var finish func()
	finish = func() {
		switch {
		case a.dead:
		case d.state == diskHang:
			w.after(sec, finish)
		default:
			var problem string
			if d.state == diskFail {
				problem = "the disk fails"
			}
			if problem == "" || w.chance(50) {
				d.stored = &state
			}
			a.saving = nil
			a.input(func() { a.core.Saved(a.now(), problem) })
		}
	}
	w.after(ms+w.upTo(30*ms), finish)
}

func (a *agent) abandonSave() {
	if d := &a.node.disk; a.saving != nil && d.state != diskHang && a.w.chance(50) {
		d.stored = a.saving
	}
}
