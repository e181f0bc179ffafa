package core

import (
	"slices"
	"time"
)

// This file allows a margin that is too short for any process to stop the pods in (rule 28).

const (
	// TimeToStop is what a margin must leave for noticing the deadline and stopping every pod.
	TimeToStop = 250 * time.Millisecond
	// TimeToSilence is what it must leave where the kernel keeps the deadline: for the packets that have passed it.
	TimeToSilence = 100 * time.Millisecond
)

// Drift is how far two clocks can come apart during a term.
func (t Timing) Drift() time.Duration { return t.Term / 100 }

// SetAirtight says whether the kernel is known to keep the deadline for every kind of packet. An agent starts without that.
func (a *Agent) SetAirtight(airtight bool) { a.airtight = airtight }

// offeredTiming is the configured one, with twice the time to stop if the margin rests on
// the kernel, and the kernel cannot answer for every pod that may be released.
func (a *Agent) offeredTiming(promised []PodUID) Timing {
	t := a.settings.Timing
	restsOnKernel := t.Margin < t.Drift()+TimeToStop
	if restsOnKernel && (!a.airtight || a.orders.escapeKernel(promised)) {
		t.Margin = t.Drift() + 2*TimeToStop
	}
	return t
}

// escapeKernel reports whether one of the promised pods has a disk that no packet filter reaches, or
// a pod that may be released has a runtime or a device that may send past the kernel.
func (h *podOrders) escapeKernel(promised []PodUID) bool {
	direct := func(v Volume) bool { return v.Direct && !v.ReadOnly && len(intersect(v.Pods, promised)) > 0 }
	bypasses := func(p Pod) bool { return (p.OwnRuntime || p.OwnDevices) && p.releasable() && !p.Finished }
	return slices.ContainsFunc(h.survey.Volumes, direct) || slices.ContainsFunc(h.pods, bypasses)
}
