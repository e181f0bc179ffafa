package codec

import "github.com/picket-dev/picket/agent/internal/core"

// outlook accepts a backstop that it does not know, as it does a reason: both are only shown.
func (c *checker) outlook(o core.Outlook) {
	c.token("backstop", string(o.Backstop), maxID)
	c.size("unheard", len(o.Unheard), maxNodes)
	for _, silence := range o.Unheard {
		c.node("unheard node", silence.Node)
		c.age("unheard node's age", silence.Age)
	}
}
