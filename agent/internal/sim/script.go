package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// Options says how to play a script.
type Options struct {
	// Seed decides every delay, loss and clock rate.
	Seed uint64
	// Transcript gets the script, each line followed by what came of it.
	Transcript io.Writer
	// Verbose adds every Lease write and failed request to the transcript.
	Verbose bool
	// Audit may be nil.
	Audit *Audit
}

// Audit is shown everything that the core has the world store or send.
type Audit struct {
	Lease    func(core.Lease)
	Exchange func(core.Heartbeat, core.Reply)
	Stored   func(core.Stored)
}

// Play runs a script. The error wraps one of this package's if a promise broke.
func Play(script string, o Options) (Tally, error) {
	w := &world{rand: rand.New(rand.NewPCG(o.Seed, 1)), log: o.Transcript, verbose: o.Verbose, audit: o.Audit}
	for line := range strings.Lines(script) {
		if w.log != nil {
			_, _ = io.WriteString(w.log, line)
		}
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		c := &command{world: w, words: words[1:]}
		if c.do(words[0]); c.err == nil && len(c.words) > 0 {
			c.reject(c.words[0])
		}
		if c.err != nil {
			return w.tally, fmt.Errorf("%q: %w", strings.TrimSpace(line), c.err)
		}
		if w.broken != nil {
			break
		}
	}
	w.tally.Time = w.now
	return w.tally, w.broken
}

// command is one line of a script. Its methods each take some of the words, and
// set err instead of returning it.
type command struct {
	*world
	words []string
	err   error
}

func (c *command) reject(word string) {
	if c.err == nil {
		c.err = fmt.Errorf("%q makes no sense here", word)
	}
}

func (c *command) word() string {
	if len(c.words) == 0 {
		c.reject("")
		return ""
	}
	word := c.words[0]
	c.words = c.words[1:]
	return word
}

// flag takes the word if the line has it.
func (c *command) flag(word string) bool {
	i := slices.Index(c.words, word)
	if i >= 0 {
		c.words = slices.Delete(c.words, i, i+1)
	}
	return i >= 0
}

func oneOf[T ~string](c *command, choices ...T) T {
	word := c.word()
	if !slices.Contains(choices, T(word)) {
		c.reject(word)
	}
	return T(word)
}

func (c *command) duration() time.Duration {
	word := c.word()
	d, err := time.ParseDuration(word)
	if err != nil {
		c.reject(word)
	}
	return d
}

func (c *command) number(limit int) int {
	word := c.word()
	n, err := strconv.Atoi(strings.TrimSuffix(word, "%"))
	if err != nil || n < 0 || n > limit {
		c.reject(word)
		return 0
	}
	return n
}

func (c *command) timing() core.Timing {
	word := c.word()
	t, ok := profiles[word]
	if !ok {
		c.reject(word)
	}
	return t
}

func (c *command) mode() core.Mode {
	return oneOf(c, core.ModeFence, core.ModeStrict, core.ModePause, core.ModeExempt)
}

// group takes "all", or names joined by commas.
func (c *command) group() []*node {
	word := c.word()
	if word == "all" {
		return c.nodes
	}
	var group []*node
	for name := range strings.SplitSeq(word, ",") {
		i := slices.IndexFunc(c.nodes, func(n *node) bool { return string(n.name) == name })
		if i < 0 {
			c.reject(name)
			return nil
		}
		group = append(group, c.nodes[i])
	}
	return group
}

func (c *command) each(do func(*node)) {
	for _, n := range c.group() {
		do(n)
	}
}

func (c *command) eachAgent(do func(*agent)) {
	c.each(func(n *node) {
		if n.agent != nil {
			do(n.agent)
		}
	})
}

// withPod takes the name of a workload, and acts if that has a pod.
func (c *command) withPod(name string, do func(*pod)) {
	i := slices.IndexFunc(c.workloads, func(l *workload) bool { return l.name == name })
	if i < 0 {
		c.reject(name)
	} else if p := c.workloads[i].current(); p != nil && !c.api.down {
		do(p)
	}
}
