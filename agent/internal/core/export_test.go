package core

// Cases lets tests see the evidence without a Queue.
func (c *Controller) Cases(now Instant) []Case { return c.cases(now) }
