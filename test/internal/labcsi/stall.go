package labcsi

import (
	"context"
	"sync"

	"github.com/picket-dev/picket/test/lab"
)

// Step is something that a kubelet asks of the driver.
type Step int

// The steps that can be stalled.
const (
	Publish Step = iota
	Unstage
)

type call struct {
	node string
	step Step
}

// Stall keeps a kubelet waiting for the driver.
type Stall struct {
	reached, ended chan struct{}
	reach          sync.Once
}

// Stall holds up every such step on the node, until End.
func (d *Driver) Stall(n *lab.Node, step Step) *Stall {
	s := &Stall{reached: make(chan struct{}), ended: make(chan struct{})}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stalls[call{n.Name, step}] = s
	return s
}

// Await returns once the kubelet is waiting.
func (s *Stall) Await(ctx context.Context) error { return await(ctx, s.reached) }

// End lets the kubelet carry on.
func (s *Stall) End() { close(s.ended) }

func (d *Driver) pass(ctx context.Context, c call) error {
	d.mu.Lock()
	s := d.stalls[c]
	d.mu.Unlock()
	if s == nil {
		return nil
	}
	s.reach.Do(func() { close(s.reached) })
	return await(ctx, s.ended)
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
