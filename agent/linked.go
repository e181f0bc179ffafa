package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/agent/internal/addon/link/kueue"
	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/guard"
	"github.com/picket-dev/picket/fence"
)

// adoption is how long pods run on when the link is switched on under them: several
// times what it takes to see two renewals.
const adoption = config.DefaultLinkTerm

// linked is the node's end of a link to an upstream cluster. docs/link.md describes it.
type linked struct {
	gate protocol.Gate
	// stop ends the reading of the Lease. It is nil while the link is off.
	stop context.CancelFunc
	// stepped means that the loop has run, so a link that comes on now is new.
	stepped bool
	// removed means that the link has ended with picket's removal.
	removed bool
	// posted holds the last two deadlines that the guard was given, the latest first.
	posted  [2]core.Instant
	onLapse fence.Order
	// announced means that an Event has told of the lapse, and cramped that a warning has told of the timings.
	announced, cramped bool
	// hurry means that a pod waits for its first confirmation.
	hurry   atomic.Bool
	metrics *linkMetrics
}

// restrain tells the core what the link demands. It runs before every step.
func (n *node) restrain(ctx context.Context, now core.Instant) {
	l := &n.linked
	leaving, all := n.core.Leaving()
	on := n.config.Link.Downstream() && !n.config.DryRun && !l.removed
	if on && l.stop == nil {
		n.startLink(ctx, now)
	}
	// When picket is removed, no agent will come to lift a later pause. But that thaws no pod:
	// its job may run elsewhere, and a pod that is deleted by force looks like a removal too.
	l.removed = l.removed || on && all && !l.gate.Pauses(now)
	if (!on || l.removed) && (l.stop != nil || !l.stepped) {
		n.stopLink()
	}
	if l.stepped = true; l.stop == nil {
		return
	}
	if leaving && l.gate.LeftAt == 0 {
		l.gate.LeftAt = now
		n.saveGate()
	}
	l.gate.Forget(now, n.presentPods)
	restraint, deadline := l.gate.Decide(now)
	restraint.Unknown = restraint.Unknown && !all
	n.core.SetRestraint(restraint)
	if slices.ContainsFunc(l.posted[:], func(at core.Instant) bool { return at != 0 && now >= at }) {
		// The guard may have acted on that deadline, and it lifts nothing.
		n.core.Reassert()
	}
	l.posted = [2]core.Instant{deadline, l.posted[0]}
	l.hurry.Store(len(restraint.Paused) > 0 && now < l.gate.Until)
	n.reportLink(now, restraint)
}

func (n *node) startLink(ctx context.Context, now core.Instant) {
	l := &n.linked
	ctx, l.stop = context.WithCancel(ctx)
	if l.metrics == nil {
		l.metrics = newLinkMetrics(n.metrics.registry)
	}
	if l.stepped {
		n.classifyLinked()
		l.gate.Adopt(now.Add(adoption))
		n.saveGate()
	} else {
		n.loadGate()
	}
	go n.readLink(ctx)
}

func (n *node) stopLink() {
	l := &n.linked
	if l.stop != nil {
		l.stop()
		l.metrics.paused.Set(0)
		l.metrics.lapsed.Set(0)
		n.core.SetRestraint(core.Restraint{})
		n.core.Reassert()
	}
	l.stop, l.gate, l.posted, l.announced = nil, protocol.Gate{}, [2]core.Instant{}, false
	n.dropGate()
}

// linkWake brings the next step forward to the end of a permit.
func (n *node) linkWake(wake core.Instant) core.Instant {
	return min(wake, cmp.Or(n.linked.posted[0], wake))
}

// lapse is what the guard does about the link if the agent is not there to.
func (n *node) lapse() guard.Lapse {
	l := &n.linked
	if l.posted[0] == 0 {
		return guard.Lapse{}
	}
	translate(&l.onLapse, n.core.OnLapse())
	return guard.Lapse{At: time.Duration(l.posted[0]), Order: l.onLapse}
}

func (n *node) presentPods() []core.PodUID { return fromAPI(n.enforcer.fence.Report().Present) }

// classifyLinked tells the gate which pods depend on the link. Until the API has
// listed them, the gate goes by what the previous agent knew.
func (n *node) classifyLinked() {
	l, v := &n.linked, &n.view
	if l.stop == nil || v.pods == nil {
		return
	}
	policy := pods.Policy{Config: n.config, OwnNamespace: n.opts.Namespace}
	listed := make([]protocol.Pod, 0, len(v.pods))
	for _, object := range v.pods {
		pod := protocol.Pod{UID: pods.UID(object), Linked: policy.Linked(object)}
		if pod.Linked {
			pod.Workload, pod.Leaving = kueue.KeyOf(object), object.DeletionTimestamp != nil || pods.Finished(object)
		}
		if listed = append(listed, pod); pod.Linked && pod.Workload == "" && !slices.Contains(l.gate.Pods, pod) {
			n.tellOfLink(true, "LinkPodUnnamed", fmt.Sprintf("Pod %s/%s matches link in the config, and cannot be confirmed without the annotation %s",
				object.Namespace, object.Name, kueue.WorkloadAnnotation))
		}
	}
	slices.SortFunc(listed, func(a, b protocol.Pod) int { return cmp.Compare(a.UID, b.UID) })
	before := l.gate.Pods
	l.gate.SetPods(clock.Now(), listed, n.presentPods())
	if !slices.Equal(before, l.gate.Pods) {
		n.saveGate()
	}
}

// readLink polls, because a watch does not say how far behind it is.
func (n *node) readLink(ctx context.Context) {
	timing, problem := protocol.Timing{Term: config.DefaultLinkTerm}, ""
	for ctx.Err() == nil {
		sent := clock.Now()
		request, cancel := context.WithTimeout(ctx, max(2*timing.Interval(), 2*time.Second))
		lease, err := n.leases().Get(request, protocol.WorkerLease)
		cancel()
		var record protocol.Record
		if err == nil {
			record, err = protocol.Decode(lease.Annotations)
		}
		if err == nil {
			timing, problem = cmp.Or(record.Timing, timing), ""
			n.tell(ctx, func(core.Instant) { n.sawLink(sent, string(lease.UID), record) })
		} else if problem == "" && ctx.Err() == nil {
			problem = err.Error()
			n.log.Warn("Cannot read the link's Lease; will keep trying", "lease", protocol.WorkerLease, "error", err)
		}
		for clock.Sleep(ctx, min(timing.Interval()-clock.Now().Since(sent), time.Second)) {
			if n.linked.hurry.Load() || clock.Now().Since(sent) >= timing.Interval() {
				break
			}
		}
	}
}

func (n *node) sawLink(sent core.Instant, uid string, record protocol.Record) {
	l := &n.linked
	if l.stop == nil {
		return
	}
	// The guard takes a silent agent for hung after half the node's term.
	lag := n.config.Timing.Term/2 + 500*time.Millisecond
	l.gate.Read(sent, uid, record, lag)
	n.saveGate()
	cramped := record.Serial != 0 && record.Shortfall(lag) > record.Term/2
	if cramped && !l.cramped {
		n.tellOfLink(true, "LinkTermShort", fmt.Sprintf("This node may need %v to pause a pod, which uses up most of the link's term of %v; raise link.margin in the upstream to %v",
			lag, record.Term, record.Margin+record.Shortfall(lag)))
	}
	l.cramped = cramped
}
