package core

import "slices"

// Offer is the part of a record that binds its node.
type Offer struct {
	Armed     bool     `json:"armed,omitempty"`
	Timing    Timing   `json:"timing"`
	Jury      Jury     `json:"jury,omitempty"`
	Spared    []PodUID `json:"spared,omitempty"`
	Fenceable []PodUID `json:"fenceable,omitempty"`
}

func (r *Record) offer() Offer {
	return Offer{Armed: r.State != Disarmed, Timing: r.Timing, Jury: r.Jury, Spared: r.Spared, Fenceable: r.Fenceable}
}

func (o Offer) equal(p Offer) bool {
	return o.Armed == p.Armed && o.Timing == p.Timing && slices.Equal(o.Jury, p.Jury) &&
		slices.Equal(o.Spared, p.Spared) && slices.Equal(o.Fenceable, p.Fenceable)
}

// Bond is the strictest reading of several offers. A node cannot know which of
// its unacknowledged writes the Lease holds, so it obeys them all (rule 3).
// The zero Bond binds to nothing.
type Bond struct {
	Armed bool `json:"armed,omitempty"`
	// Timing is the one with the shortest term.
	Timing Timing `json:"timing,omitzero"`
	// Juries must each grant. An empty jury never does.
	Juries []Jury `json:"juries,omitempty"`
	// Spared lists the pods that every offer spares.
	Spared []PodUID `json:"spared,omitempty"`
	// Fenceable lists the pods that any offer calls so.
	Fenceable []PodUID `json:"fenceable,omitempty"`
}

// with returns the bond that also honours the offer.
func (b Bond) with(o Offer) Bond {
	if !o.Armed {
		return b
	}
	if !b.Armed {
		return Bond{Armed: true, Timing: o.Timing, Juries: []Jury{o.Jury}, Spared: o.Spared, Fenceable: o.Fenceable}
	}
	if o.Timing.Term < b.Timing.Term {
		b.Timing = o.Timing
	}
	if !b.answersTo(o.Jury) {
		b.Juries = append(slices.Clip(b.Juries), o.Jury)
	}
	b.Spared, b.Fenceable = intersect(b.Spared, o.Spared), union(b.Fenceable, o.Fenceable)
	return b
}

// covers reports whether a node that obeys the bond thereby honours the offer.
func (b Bond) covers(o Offer) bool {
	coversPods := subset(b.Spared, o.Spared) && subset(o.Fenceable, b.Fenceable)
	return !o.Armed || b.Armed && b.Timing.Term <= o.Timing.Term && b.answersTo(o.Jury) && coversPods
}

func (b Bond) answersTo(jury Jury) bool {
	return slices.ContainsFunc(b.Juries, func(j Jury) bool { return slices.Equal(j, jury) })
}

func (b Bond) equal(c Bond) bool {
	return b.Armed == c.Armed && b.Timing == c.Timing && slices.Equal(b.Spared, c.Spared) && slices.Equal(b.Fenceable, c.Fenceable) &&
		slices.EqualFunc(b.Juries, c.Juries, slices.Equal)
}
