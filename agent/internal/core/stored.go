package core

import "slices"

// Stored is what an agent keeps on disk.
type Stored struct {
	// BootID says to which boot the instants belong.
	BootID BootID `json:"bootID"`
	// Ceiling is above every revision that the node has sent. Revisions are
	// reserved in blocks, so that a renewal never waits for the disk.
	Ceiling Revision `json:"ceiling"`
	// Committed is the node's last acknowledged write, sent at CommittedAt.
	Committed   Stamp   `json:"committed,omitzero"`
	CommittedAt Instant `json:"committedAtNs,omitempty"`
	// Offer is what the node's writes promise, and Bond is at least as strict as
	// every record that its Lease may hold (rule 3).
	Offer Offer `json:"offer"`
	Bond  Bond  `json:"bond"`

	// Resumable means that grants may end a fence in this boot (rule 21).
	Resumable bool `json:"resumable,omitempty"`

	// Fence is why the node is fenced, which it has been since FencedAt.
	Fence    Reason  `json:"fence,omitempty"`
	FencedAt Instant `json:"fencedAtNs,omitempty"`
	// Orphaned means that the Lease vanished during this fence.
	Orphaned bool `json:"orphaned,omitempty"`
	Fences   int  `json:"fences,omitempty"`
	// Requested means that a request holds this fence, whatever began it.
	Requested bool `json:"requested,omitempty"`
	// Pods lets a restarted agent tell exempt pods apart with no API.
	Pods []Pod `json:"pods,omitempty"`
	// Survey lets it tell what their volumes allow. It belongs to the boot.
	Survey Survey `json:"survey,omitzero"`
	// Banned pods never run here again (rule 12).
	Banned []PodUID `json:"banned,omitempty"`

	// Juror is empty until the node has recovered its votes (rule 6).
	Juror    JurorID         `json:"juror,omitempty"`
	Subjects []StoredSubject `json:"subjects,omitempty"`
}

// StoredSubject is a node that this one serves as a juror.
type StoredSubject struct {
	Node NodeName `json:"node"`
	Vote Stamp    `json:"vote,omitzero"`
	// Follows is its Lease, unless a release may lie behind it of which no vote is left (rule 21).
	Follows LeaseUID `json:"follows,omitempty"`
}

func (s *Stored) equal(o *Stored) bool {
	return s.BootID == o.BootID && s.Ceiling == o.Ceiling &&
		s.Committed == o.Committed && s.CommittedAt == o.CommittedAt &&
		s.Offer.equal(o.Offer) && s.Bond.equal(o.Bond) &&
		s.Resumable == o.Resumable && s.FencedAt == o.FencedAt &&
		s.Fence == o.Fence && s.Orphaned == o.Orphaned && s.Fences == o.Fences && s.Requested == o.Requested &&
		slices.Equal(s.Pods, o.Pods) && s.Survey.equal(o.Survey) && slices.Equal(s.Banned, o.Banned) &&
		s.Juror == o.Juror && slices.Equal(s.Subjects, o.Subjects)
}

// disk tracks what a restart would find: the last save that succeeded, or any
// that was started since.
type disk struct {
	saved   Stored
	unsure  []Stored
	busy    bool
	retryAt Instant
}

// guarantees reports whether the test is true of whatever a restart would find.
func (d *disk) guarantees(test func(*Stored) bool) bool {
	for i := range d.unsure {
		if !test(&d.unsure[i]) {
			return false
		}
	}
	return test(&d.saved)
}

// save returns the state if it has to be written now.
func (d *disk) save(now Instant, state *Stored) *Stored {
	if d.busy || now < d.retryAt {
		return nil
	}
	// A failed save may have reached the disk. Repeating it unchanged until it
	// succeeds keeps the number of possibilities at two.
	if len(d.unsure) == 0 {
		if state.equal(&d.saved) {
			return nil
		}
		d.unsure = []Stored{*state}
	}
	d.busy = true
	return &d.unsure[0]
}

func (d *disk) done(ok bool, retryAt Instant) {
	switch {
	case !d.busy:
	case ok:
		d.saved, d.unsure, d.retryAt = d.unsure[0], nil, 0
	default:
		d.retryAt = retryAt
	}
	d.busy = false
}
