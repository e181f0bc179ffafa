package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/picket-dev/picket/fence/internal/network"
	"github.com/picket-dev/picket/fence/internal/transport"
)

// stage is how far a seal has come. It only ever advances.
type stage uint8

const (
	// holding can be undone: the queued writes then go on to their volume.
	holding stage = iota
	// failing has begun to drop them, so the seal opens only on proof that none is left.
	failing
	// emptied is open for good. The record keeps the same queue from being sealed again.
	emptied
)

// sealRecord is written before each act, so that any process can finish or undo a seal.
type sealRecord struct {
	versioned
	Volume    string              `json:"volume"`
	Pods      []string            `json:"pods"`
	Transport transport.Transport `json:"transport"`
	Stage     stage               `json:"stage"`
	// Dead means that the volume fails every request until it has been mounted anew.
	Dead bool `json:"dead,omitempty"`
}

func (r sealRecord) with(other sealRecord) sealRecord {
	pods := slices.Concat(r.Pods, other.Pods)
	slices.Sort(pods)
	return sealRecord{
		versioned: versioned{recordVersion}, Volume: cmp.Or(r.Volume, other.Volume), Pods: slices.Compact(pods),
		Transport: r.Transport.With(other.Transport), Stage: max(r.Stage, other.Stage), Dead: r.Dead || other.Dead,
	}
}

func (r sealRecord) equal(other sealRecord) bool {
	return r.Version == other.Version && r.Stage == other.Stage && slices.Equal(r.Pods, other.Pods) && r.Transport.Equal(other.Transport)
}

// open lets the volume's traffic pass, and its clients go on.
func (r sealRecord) open(hostRoot, key string) error {
	return errors.Join(network.NewNets(hostRoot).Unseal(network.Seals{key: r.Transport.Lanes}), r.Transport.Continue())
}

// seal is this process's view of one seal.
type seal struct {
	sealRecord
	// stored is what the folder has, and lanes what this process has last put in force.
	stored sealRecord
	lanes  []network.Lane
	// opened means that this process has removed the table of an emptied seal.
	opened bool

	// pin is nil unless the transport needs one. inUse keeps it open while an attempt is under way.
	pin   func() *transport.Pin
	inUse sync.Mutex

	discardedAt time.Time
	attempt     *attempt
	// cause is why the queue is not proven empty.
	cause string
}

// keepSeals makes the seals that the order needs, and takes each on as far as it can go.
func (r *round) keepSeals(records map[string]sealRecord) {
	r.adopt(records)
	if r.active {
		r.addSeals()
		r.openSeals()
		r.assertSeals()
	}
	for _, key := range slices.Sorted(maps.Keys(r.seals)) {
		s := r.seals[key]
		if s.Stage != emptied {
			r.result.Present = append(r.result.Present, s.Pods...)
		}
		if s.Stage == failing || s.Dead {
			r.result.Spent = append(r.result.Spent, s.Pods...)
		}
		if fs := r.table.mounted(key); s.Dead && fs != nil {
			r.result.Spent = append(r.result.Spent, fs.pods...)
		}
	}
}

// adopt takes in what any process has recorded. A Keeper that only watches remembers nothing, and
// nor does one of a seal that it has seen to its end: the next may have the same key. Where the
// record of any other has gone, it decides anew, and so cannot leave a table behind.
func (r *round) adopt(records map[string]sealRecord) {
	for key, s := range r.seals {
		record, recorded := records[key]
		ended := s.opened && s.stored.Stage == emptied && record.Stage != emptied
		if !r.active || ended {
			r.forget(key)
		} else if !recorded {
			s.stored = sealRecord{}
		}
	}
	for key, record := range records {
		s := r.seal(key)
		s.sealRecord, s.stored = s.with(record), record
	}
}

func (r *round) seal(key string) *seal {
	if r.seals[key] == nil {
		r.seals[key] = &seal{}
	}
	return r.seals[key]
}

func (r *round) forget(key string) {
	r.seals[key].unpin()
	delete(r.seals, key)
}

// frees reports whether the order is known to let all of the pods keep their volumes.
func (o Order) frees(pods []string) bool {
	return !slices.ContainsFunc(pods, func(uid string) bool {
		fate, known := o.Fates[uid]
		return !known || fate.stopped()
	})
}

func (r *round) addSeals() {
	for key, f := range r.findings {
		s := r.seals[key]
		concerned := s != nil || r.orders.some(f.Pods, Fate.stopped)
		if f.Direct || f.ReadOnly || !concerned {
			continue
		}
		promised := r.orders.some(f.Pods, func(fate Fate) bool { return fate.Sealed })
		objection := r.objection(f)
		switch {
		case s != nil && s.Stage == emptied:
			continue
		case s == nil && !promised && objection != "":
			r.unsafe(f, objection)
			continue
		case s == nil:
			s = r.seal(key)
			// The last survey may be some seconds old.
			r.Resurvey()
		}
		if f.Obstacle == UnknownTransport {
			r.unsafe(f, f.Detail)
		}
		s.sealRecord = s.with(sealRecord{Volume: f.Name, Pods: f.Pods, Transport: f.way})
	}
}

// objection says why a volume is not sealed for its discarded pods alone. Such
// a seal must open again soon, and cost nobody else more than that moment.
func (r *round) objection(f *finding) string {
	if f.Obstacle != "" {
		return f.Detail
	}
	if f.Lingers {
		return r.otherUser(f.Pods, f.Stalls, true)
	}
	return r.otherUser(f.Pods, f.Fails, false)
}

// openSeals opens those that have been emptied, and those that no pod needs any more.
func (r *round) openSeals() {
	for key, s := range r.seals {
		if a := s.attempt; a != nil && a.ended() && a.err == nil {
			s.Stage = emptied
		}
		undone := s.Stage == holding && r.orders.frees(s.Pods) && r.cfg.MayOpen(r.orders.Serial)
		finished := s.Stage == emptied && r.outlived(key, s)
		if !undone && !finished && (s.Stage != emptied || s.opened) {
			continue
		}
		if s.Stage == emptied {
			r.store(key, s)
		}
		s.unpin()
		if err := s.open(r.cfg.HostRoot, key); err != nil {
			r.result.Sealed = append(r.result.Sealed, s.Pods...)
			r.result.Problems = append(r.result.Problems, fmt.Sprintf("volume %s: open its seal: %v", s.Volume, err))
			continue
		}
		if s.opened, s.lanes = true, nil; undone || finished {
			r.files.remove(sealRecords, key)
			r.forget(key)
		}
	}
}

// outlived reports whether an emptied seal has no more to say. A dead volume matters until its
// last unmount, and one that still works until the pods that gave it up have left it.
func (r *round) outlived(key string, s *seal) bool {
	fs := r.table.mounted(key)
	if f := r.findings[key]; f != nil && f.departed {
		return false
	} else if fs == nil {
		return true
	}
	remaining := slices.DeleteFunc(slices.Clone(fs.pods), func(uid string) bool { return !slices.Contains(s.Pods, uid) })
	return !s.Dead && r.orders.frees(remaining)
}

func (r *round) store(key string, s *seal) {
	if s.equal(s.stored) {
		return
	}
	if err := r.files.save(sealRecords, key, s.sealRecord); err != nil {
		r.result.Problems = append(r.result.Problems, fmt.Sprintf("volume %s is sealed, but a restart would forget it: %v", s.Volume, err))
		return
	}
	s.stored = s.sealRecord
}

// assertSeals puts every other seal in force, all together, and fails the queues that are due.
func (r *round) assertSeals() {
	var keys []string
	var ways []*transport.Transport
	for key, s := range r.seals {
		if s.Stage != emptied {
			r.store(key, s)
			keys, ways = append(keys, key), append(ways, &s.Transport)
		}
	}
	if len(keys) == 0 {
		return
	}
	nets, tables := network.NewNets(r.cfg.HostRoot), network.Seals{}
	stopErrs := transport.Stop(nets, ways)
	for i, key := range keys {
		tables[key] = ways[i].Lanes
	}
	sealErr := nets.Seal(tables, func(key string) bool { return !slices.Equal(r.seals[key].lanes, tables[key]) })
	for i, key := range keys {
		s := r.seals[key]
		r.result.Sealed = append(r.result.Sealed, r.users(s.Pods, s.Transport.Stalls(), true)...)
		if err := errors.Join(stopErrs[i], sealErr); err != nil {
			r.unsafe(&finding{Volume: Volume{Name: s.Volume, Pods: s.Pods}}, err.Error())
		} else {
			s.lanes = s.Transport.Lanes
			r.pin(key, s)
			r.failQueue(key, s)
		}
		r.store(key, s)
	}
}
