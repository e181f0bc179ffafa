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

// offeredTiming is the configured one, with twice the time to stop if the margin rests on
// the kernel, and the kernel cannot answer for every pod that may be released.
func (a *Agent) offeredTiming(promised []PodUID) Timing {
	t := a.settings.Timing
	restsOnKernel := t.Margin < t.Drift()+TimeToStop
	if restsOnKernel && (Outlook{Gaps: a.gaps}.Has(ReasonNoKernelDeadline) || a.orders.escapeKernel(promised)) {
		t.Margin = t.Drift() + 2*TimeToStop
	}
	return t
}

// escapeKernel reports whether one of the pods has a disk that no packet filter reaches, or a
// runtime that may send past the kernel's sockets.
func (h *podOrders) escapeKernel(uids []PodUID) bool {
	direct := func(v Volume) bool { return v.Direct && !v.ReadOnly && len(intersect(v.Pods, uids)) > 0 }
	sandboxed := func(p Pod) bool { return p.OwnRuntime && slices.Contains(uids, p.UID) }
	return slices.ContainsFunc(h.survey.Volumes, direct) || slices.ContainsFunc(h.pods, sandboxed)
}
