package volumes

import (
	"fmt"
	"slices"
)

// round is one look at the mount table and the records, and all that is then due.
type round struct {
	*Keeper
	// orders is empty, and active false, for a Keeper that has had no order.
	orders Order
	active bool
	table  table
	// findings has those of the table's volumes that have been traced, and matter.
	findings map[string]*finding
	result   Status
}

// round reports whether another is due without any news.
func (k *Keeper) round() (again bool) {
	k.mu.Lock()
	waiting, order := k.waiting, k.order
	k.waiting = nil
	k.mu.Unlock()

	r := round{Keeper: k, active: order != nil}
	if r.active {
		r.orders = *order
	}
	// Records first: one that is newer than the table must not be taken for stale.
	spent, badSpent := loadAll[spentRecord](k.files, spentRecords)
	sealed, badSeals := loadAll[sealRecord](k.files, sealRecords)
	var err error
	if r.table, err = readTable(k.cfg.HostRoot); err == nil {
		r.result = Status{Problems: slices.Concat(badSpent, badSeals), Present: r.table.pods}
		latest := r.identify()
		r.keepSeals(sealed)
		r.result.Ways = r.ways(latest)
		r.shutDown(spent)
		r.result.Present = slices.Concat(r.result.Present, r.result.Spent)
		slices.Sort(r.result.Problems)
	}

	k.mu.Lock()
	switch {
	case order != k.order:
		// The order changed meanwhile, and its round is due already.
		k.waiting, waiting = append(k.waiting, waiting...), nil
	case err != nil:
		k.status.Pending, k.status.Problems = r.orders.has(Fate.stopped), []string{"read the host's mounts: " + err.Error()}
	default:
		k.status = r.result
	}
	k.mu.Unlock()
	for _, done := range waiting {
		close(done)
	}
	k.cfg.Changed()
	return err != nil || r.active && (len(r.result.Sealed) > 0 || len(r.result.Unsafe) > 0)
}

// identify joins the table, which is fresh, with the latest survey, which may not be. It returns that survey.
func (r *round) identify() *surveyed {
	isPromised := func(fate Fate) bool { return fate.Sealed }
	latest := r.surveyed.Load()
	if latest == nil {
		latest = &surveyed{}
		r.result.Pending = r.orders.has(isPromised)
	} else {
		r.result.Survey = &latest.Survey
	}
	r.findings = map[string]*finding{}
	for key, found := range latest.findings {
		current := *found
		fs := r.table.byKey[key]
		current.failsHost = found.failsHost || fs != nil && fs.foreign != ""
		if current.departed = fs == nil || fs.name == ""; !current.departed {
			current.Pods = fs.pods
		}
		if !current.departed || r.orders.some(current.Pods, isPromised) {
			r.findings[key] = &current
		}
	}
	for key, fs := range r.table.byKey {
		harmless := slices.Contains(latest.harmless, key) || fs.id.Major != 0 && vanished(r.cfg.HostRoot, fs.id)
		if fs.name != "" && r.findings[key] == nil && !harmless {
			// Nothing is given up on the word of another process's record, but it may be sealed.
			f := newFinding(fs, r.files.known(key).Transport)
			f.Obstacle, f.Detail, f.failsHost = UnknownTransport, "it has not been traced yet", true
			r.findings[key] = f
		}
	}
	return latest
}

// unsafe notes that a volume's queued writes are not kept from it.
func (r *round) unsafe(f *finding, why string) {
	for _, uid := range f.Pods {
		if r.orders.Fates[uid].stopped() {
			r.result.Unsafe = append(r.result.Unsafe, uid)
			r.result.Problems = append(r.result.Problems, fmt.Sprintf("volume %s of pod %s is not fenced: %s", f.Name, uid, why))
		}
	}
}

// users adds, to the given pods, those with a volume that fails with one of the names. With
// stalls, a volume that is only held up counts too.
func (r *round) users(pods, names []string, stalls bool) []string {
	pods = slices.Clip(pods)
	for _, other := range r.findings {
		if overlap(names, other.Fails) || stalls && overlap(names, other.Stalls) {
			pods = append(pods, other.Pods...)
		}
	}
	return pods
}

// otherUser objects to one of those that is not discarded.
func (r *round) otherUser(pods, names []string, stalls bool) (objection string) {
	pods = r.users(pods, names, stalls)
	i := slices.IndexFunc(pods, func(uid string) bool { return !r.orders.Fates[uid].Discarded })
	if i < 0 {
		return ""
	}
	return "pod " + pods[i] + " uses it and is not discarded"
}
