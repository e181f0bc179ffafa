package gossip

const (
	// windowSize is how far a message may be overtaken: twice memberlist's last-in, first-out queue.
	windowSize = 2048
	// maxSenders bounds the filter to about 1.5 MiB.
	maxSenders = 4096
)

type sender struct {
	name    string
	session uint64
}

// replayFilter admits each sequence number of a sender once. It forgets the sender heard least
// recently when it is full, and everything on a restart, so a payload must not rely on it for safety.
type replayFilter struct {
	windows map[sender]*window
	clock   uint64
}

type window struct {
	used uint64 // the filter's clock at the last admission
	top  uint64 // the highest sequence number admitted
	seen [windowSize / 64]uint64
}

func (f *replayFilter) admit(s sender, seq uint64) bool {
	w := f.windows[s]
	if w == nil {
		if f.windows == nil {
			f.windows = map[sender]*window{}
		}
		if len(f.windows) >= maxSenders {
			f.evict()
		}
		w = new(window)
		f.windows[s] = w
	}
	if !w.admit(seq) {
		return false
	}
	f.clock++
	w.used = f.clock
	return true
}

func (f *replayFilter) evict() {
	var oldest sender
	used := f.clock
	for s, w := range f.windows {
		if w.used <= used {
			oldest, used = s, w.used
		}
	}
	delete(f.windows, oldest)
}

func (w *window) admit(seq uint64) bool {
	slot := func(n uint64) (*uint64, uint64) { return &w.seen[n%windowSize/64], 1 << (n % 64) }
	if seq > w.top {
		for i := range min(seq-w.top, windowSize) {
			word, bit := slot(seq - i)
			*word &^= bit
		}
		w.top = seq
	}
	word, bit := slot(seq)
	if w.top-seq >= windowSize || *word&bit != 0 {
		return false
	}
	*word |= bit
	return true
}
