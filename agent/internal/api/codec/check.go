package codec

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// The limits are part of each format: raising one takes a new version.
const (
	maxName   = 253  // a node or a zone
	maxID     = 128  // a UID, a boot, a juror, a key's fingerprint, a reason
	maxText   = 1024 // a detail, an apiserver's address
	maxPods   = 1 << 14
	maxNodes  = 1 << 14
	maxPerPod = 1 << 10 // addresses or volumes

	// maxRevision keeps revisions exact in tools that read JSON numbers as floats.
	maxRevision = 1<<53 - 1
	// maxTiming and maxInstant keep the core's sums and shifts from overflowing.
	maxTiming  = time.Hour
	maxInstant = core.Instant(100 * 365 * 24 * time.Hour)
)

// checker keeps the first fault that it is shown.
type checker struct{ err error }

func (c *checker) fail(kind error, format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
	}
}

func (c *checker) require(ok bool, format string, args ...any) {
	if !ok {
		c.fail(ErrMalformed, format, args...)
	}
}

func (c *checker) size(field string, n, limit int) {
	if n > limit {
		c.fail(ErrOversized, "%s has length %d, over the limit of %d", field, n, limit)
	}
}

// token checks an identifier that may be empty. Its characters are safe in a
// log line, and JSON escapes none of them, so its encoded size is known.
func (c *checker) token(field, s string, limit int) {
	c.size(field, len(s), limit)
	if strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) }) {
		c.fail(ErrMalformed, "%s %.60q is not an identifier", field, s)
	}
}

func (c *checker) id(field, s string) {
	c.require(s != "", "%s is empty", field)
	c.token(field, s, maxID)
}

func (c *checker) node(field string, name core.NodeName) {
	c.require(name != "", "%s is empty", field)
	c.token(field, string(name), maxName)
}

// reason accepts codes that it does not know, so that a release can add some.
func (c *checker) reason(field string, r core.Reason) { c.token(field, string(r), maxID) }

func (c *checker) revision(field string, r core.Revision) {
	c.require(r <= maxRevision, "%s %d is not below 2^53", field, r)
}

func (c *checker) stamp(field string, s core.Stamp) {
	c.token(field, string(s.Lease), maxID)
	c.revision(field, s.Revision)
}

func (c *checker) age(field string, d time.Duration) {
	c.require(d >= 0, "%s %v is negative", field, d)
}

func (c *checker) instant(field string, t core.Instant) {
	c.require(t >= 0 && t <= maxInstant, "%s %d is not a time since boot", field, t)
}

func (c *checker) wait(field string, d time.Duration) {
	c.require(d > 0 && d <= maxTiming, "%s %v is not above 0 and at most %v", field, d, maxTiming)
}

// timing is looser than the config, whose limits may change between releases.
func (c *checker) timing(t core.Timing) {
	c.require(t.Term >= core.MinTerm, "term %v is under %v", t.Term, core.MinTerm)
	c.wait("term", t.Term)
	c.wait("margin", t.Margin)
	c.wait("heartbeat", t.Heartbeat)
	c.wait("suspect", t.Suspect)
	c.wait("renewal", t.Renewal)
	c.wait("grace", t.Grace)
}

// jury refuses a seat that would let one agent count twice, or judge itself.
func (c *checker) jury(jury core.Jury, subject core.NodeName) {
	c.size("jury", len(jury), core.MaxJury)
	seated := map[core.NodeName]bool{}
	for _, juror := range jury {
		c.node("juror", juror.Node)
		c.id("juror's id", string(juror.ID))
		c.size("juror's zone", len(juror.Zone), maxName)
		c.require(juror.Node != subject, "%s is in its own jury", subject)
		once(c, "jury", seated, juror.Node)
	}
}

func (c *checker) pods(field string, uids []core.PodUID) {
	c.size(field, len(uids), maxPods)
	for _, uid := range uids {
		c.id(field, string(uid))
	}
}

// podAddress refuses what a conntrack filter could take for "any address".
func (c *checker) podAddress(a netip.Addr) {
	c.require(a.IsValid() && !a.Unmap().IsUnspecified() && a.Zone() == "", "%.60q is not a pod's address", a)
}

func once[T ~string](c *checker, field string, seen map[T]bool, item T) {
	c.require(!seen[item], "%s lists %s twice", field, item)
	seen[item] = true
}

// clip returns valid UTF-8 of at most limit bytes.
func clip(s string, limit int) string {
	const ellipsis = "..."
	if s = strings.ToValidUTF8(s, "?"); len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len(ellipsis)], "") + ellipsis
}
