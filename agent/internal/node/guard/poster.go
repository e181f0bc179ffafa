package guard

import "time"

// poster writes one agent's posts into the record.
type poster struct {
	// published says that serials are those of the orders in the record. Serials
	// restart with each agent, so its first orders are always written.
	published bool
	serials   [4]uint64
	// err is why the latest orders are not in the record.
	err error
}

// post applies p unless a fence is waiting to be adopted, and returns the state
// before and after. Deadline and orders change in one step.
func (w *poster) post(l *layout, p Post, now func() time.Duration) (old, next state) {
	old = l.load()
	serials := [4]uint64{p.Current.Serial, p.OnExpiry.Serial, p.Lapse.Order.Serial, uint64(p.Lapse.At)}
	// Only the agent selects a page, so this choice outlasts a lost swap.
	selected := old & secondPage
	if !w.published || serials != w.serials {
		edition := l.pages[old.page()].edition.Load() + 1
		if w.err = l.pages[1-old.page()].write(orders{Current: p.Current, OnExpiry: p.OnExpiry, Lapse: p.Lapse}, edition); w.err == nil {
			selected ^= secondPage
		}
	}
	for {
		at := now()
		current := l.expire(at)
		if current.latched() && !p.Fenced {
			return old, current
		}
		next = (posted(p) | selected).at(at)
		if l.swap(current, next) {
			w.published, w.serials = w.err == nil, serials
			return old, next
		}
	}
}
