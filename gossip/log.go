package gossip

import (
	"strings"
	"sync"
	"time"
)

// warnEvery is how often each kind of trouble is logged above debug level.
const warnEvery = 5 * time.Minute

// troubles are the lines of memberlist's log that call for an operator. The rest is what any
// partition brings, many times a second, and is logged at debug level.
var troubles = [...]struct {
	marks         []string
	advice        string
	undecryptable bool
}{
	{[]string{"Decrypt packet failed", "could decrypt", "is not encrypted"}, "cannot decrypt gossip; check that every node has the same key", true},
	{[]string{"unacceptable label"}, "discarding gossip from outside this cluster", true},
	{[]string{"Conflicting address"}, "two addresses claim one name; harmless if that node has just moved", false},
	{[]string{"over TCP but UDP probes failed"}, "a peer answers over TCP but not UDP; check the firewall", false},
	{[]string{"failed to join"}, "a peer answers over UDP but cannot be joined over TCP; check the firewall", false},
	{[]string{"handler queue full"}, "gossip arrives faster than it is handled", false},
}

// logBridge takes memberlist's log, which is also its only report of packets that it discards.
type logBridge struct {
	mesh *Mesh

	mu     sync.Mutex
	warned [len(troubles)]time.Time
}

func (b *logBridge) Write(p []byte) (int, error) {
	m := b.mesh
	if m.closed.Load() {
		return len(p), nil
	}
	line := strings.TrimSpace(string(p))
	if _, text, ok := strings.Cut(line, "memberlist: "); ok {
		line = text
	}
	if i := troubleIn(line); i >= 0 {
		if troubles[i].undecryptable {
			m.count(&m.stats.Undecryptable)
		}
		if b.due(i) {
			m.log.Warn(troubles[i].advice, "detail", line)
			return len(p), nil
		}
	}
	m.log.Debug("memberlist", "detail", line)
	return len(p), nil
}

func troubleIn(line string) int {
	for i, t := range troubles {
		for _, mark := range t.marks {
			if strings.Contains(line, mark) {
				return i
			}
		}
	}
	return -1
}

func (b *logBridge) due(i int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.warned[i]) < warnEvery {
		return false
	}
	b.warned[i] = time.Now()
	return true
}
