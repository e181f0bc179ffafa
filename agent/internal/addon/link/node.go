// Package link keeps a workload from running in two clusters at once. docs/link.md describes it.
//
// This package is the downstream's part, in the agent and in the controller. upstream is
// `picket link`, and protocol decides for both ends.
package link

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/agent/internal/addon"
	"github.com/picket-dev/picket/agent/internal/addon/link/kueue"
	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// adoption is how long pods run on when the link is switched on under them: several
// times what it takes to see two renewals.
const adoption = config.DefaultLinkTerm

// inAgent is a node's end of the link.
type inAgent struct {
	addon.Agent
	// view is that of the step which is running.
	view *addon.View
	gate protocol.Gate
	// stop ends the reading of the Lease, and readings brings its results. Both are nil while the link is off.
	stop     context.CancelFunc
	readings chan reading
	// stepped means that the loop has run, so a link that comes on now is new.
	stepped bool
	// removed means that the link has ended with picket's removal.
	removed bool
	// announced means that an Event has told of the lapse, and cramped that a warning has told of the timings.
	announced, cramped bool
	// hurry means that a pod waits for its first confirmation.
	hurry   atomic.Bool
	metrics *metrics
}

// reading is the link's Lease, as of a read that was sent then.
type reading struct {
	sent   core.Instant
	uid    string
	record protocol.Record
}

// InAgent returns the part that pauses a node's linked pods when the upstream has not confirmed them.
func InAgent(host addon.Agent) addon.InAgent { return &inAgent{Agent: host} }

func enforced(cfg *config.Config) bool { return cfg.Link.Downstream() && !cfg.DryRun }

// AtBoot is the link's restraint until an agent has started. No permit outlasts a reboot, and any pod may be linked.
func AtBoot(cfg *config.Config) core.Restraint { return core.Restraint{Unknown: enforced(cfg)} }

func (l *inAgent) Step(ctx context.Context, now core.Instant, view *addon.View, demands *core.Demands) {
	l.view = view
	on := enforced(view.Config) && !l.removed
	if on && l.stop == nil {
		l.switchOn(ctx, now)
	}
	if on {
		l.takeNews(now)
	}
	// After an uninstall no agent will come to lift a pause, so the link ends unless a pod is
	// paused already. Such a pod stays paused: its job may run elsewhere by now, and an agent
	// whose pod was deleted by force takes that for an uninstall too.
	if on && view.Uninstall && !l.gate.Pauses(now) {
		on, l.removed = false, true
	}
	if mayHaveGate := l.stop != nil || !l.stepped; mayHaveGate && !on {
		l.switchOff()
	}
	if l.stepped = true; !on {
		return
	}
	if view.Stopping && l.gate.LeftAt == 0 {
		l.gate.LeftAt = now
		l.saveGate()
	}
	l.gate.Forget(now, l.Present)
	r, until := l.gate.Decide(now)
	unlisted := l.BeforePods && l.gate.Pods == nil
	r.Until, r.Unknown = until, (r.Unknown || unlisted) && !view.Uninstall
	demands.Restraint = r
	l.hurry.Store(len(r.Paused) > 0 && now < l.gate.Until)
	l.report(now, len(r.Paused))
}

func (l *inAgent) takeNews(now core.Instant) {
	if l.view.Changed {
		l.classify(now)
	}
	select {
	case r := <-l.readings:
		l.take(r)
	default:
	}
}

func (l *inAgent) switchOn(ctx context.Context, now core.Instant) {
	ctx, l.stop = context.WithCancel(ctx)
	if l.metrics == nil {
		l.metrics = newMetrics(l.Registry)
	}
	if l.stepped {
		l.classify(now)
		l.gate.Adopt(now.Add(adoption))
		l.saveGate()
	} else {
		l.loadGate()
	}
	l.readings = make(chan reading, 1)
	go l.poll(ctx, l.readings)
}

func (l *inAgent) switchOff() {
	if l.stop != nil {
		l.stop()
		l.metrics.paused.Set(0)
		l.metrics.lapsed.Set(0)
	}
	l.stop, l.readings, l.gate, l.announced = nil, nil, protocol.Gate{}, false
	_ = os.Remove(l.gatePath()) // Mostly there is none.
}

// classify tells the gate which pods depend on the link. Until the API has
// listed them, the gate goes by what the previous agent knew.
func (l *inAgent) classify(now core.Instant) {
	v := l.view
	if v.Pods == nil {
		return
	}
	policy := pods.Policy{Config: *v.Config, OwnNamespace: l.Namespace}
	listed := make([]protocol.Pod, 0, len(v.Pods))
	for _, object := range v.Pods {
		pod := protocol.Pod{UID: pods.UID(object), Linked: linked(policy, object)}
		if pod.Linked {
			pod.Workload, pod.Leaving = kueue.KeyOf(object), object.DeletionTimestamp != nil || pods.Finished(object)
		}
		if listed = append(listed, pod); pod.Linked && pod.Workload == "" && !slices.Contains(l.gate.Pods, pod) {
			l.tell(true, "LinkPodUnnamed", fmt.Sprintf("Pod %s/%s matches link in the config, and cannot be confirmed without the annotation %s",
				object.Namespace, object.Name, kueue.WorkloadAnnotation))
		}
	}
	slices.SortFunc(listed, func(a, b protocol.Pod) int { return cmp.Compare(a.UID, b.UID) })
	before := l.gate.Pods
	l.gate.SetPods(now, listed, l.Present())
	if !slices.Equal(before, l.gate.Pods) {
		l.saveGate()
	}
}

// poll reads the Lease again and again, because a watch does not say how far behind it is.
func (l *inAgent) poll(ctx context.Context, readings chan<- reading) {
	timing, problem := protocol.Timing{Term: config.DefaultLinkTerm}, ""
	for ctx.Err() == nil {
		sent := clock.Now()
		request, cancel := context.WithTimeout(ctx, max(2*timing.Interval(), 2*time.Second))
		lease, err := l.Client.Leases(l.Namespace).Get(request, protocol.WorkerLease)
		cancel()
		var record protocol.Record
		if err == nil {
			record, err = protocol.Decode(lease.Annotations)
		}
		if err == nil {
			timing, problem = cmp.Or(record.Timing, timing), ""
			select {
			case readings <- reading{sent, string(lease.UID), record}:
				l.Wake()
			case <-ctx.Done():
			}
		} else if problem == "" && ctx.Err() == nil {
			problem = err.Error()
			l.Log.Warn("Cannot read the link's Lease; will keep trying", "lease", protocol.WorkerLease, "error", err)
		}
		for clock.Sleep(ctx, min(timing.Interval()-clock.Now().Since(sent), time.Second)) {
			if l.hurry.Load() || clock.Now().Since(sent) >= timing.Interval() {
				break
			}
		}
	}
}

func (l *inAgent) take(r reading) {
	record := r.record
	// The guard takes a silent agent for hung after half the node's term.
	lag := l.view.Config.Timing.Term/2 + 500*time.Millisecond
	l.gate.Read(r.sent, r.uid, record, lag)
	l.saveGate()
	cramped := record.Serial != 0 && record.Shortfall(lag) > record.Term/2
	if cramped && !l.cramped {
		l.tell(true, "LinkTermShort", fmt.Sprintf("This node may need %v to pause a pod, which uses up most of the link's term of %v; raise link.margin in the upstream to %v",
			lag, record.Term, record.Margin+record.Shortfall(lag)))
	}
	l.cramped = cramped
}
