package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/addon"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

const (
	// A node with a NoExecute taint is looked at evictionTick after a pod's eviction is due,
	// every evictionRetry while one is overdue, and otherwise every evictionIdle.
	evictionTick  = time.Second
	evictionRetry = 3 * time.Second
	evictionIdle  = 5 * time.Minute
)

var heldMetric = prometheus.NewDesc("picket_evictions_held",
	"Sole pods on an unreachable node that Kubernetes would have replaced, and that may still run. Absent when there are none.", []string{"node"}, nil)

// evictions sees to the evictions that the admission policy has refused (rule 23).
type evictions struct {
	mu sync.Mutex
	// tainted has the nodes with a NoExecute taint.
	tainted map[core.NodeName]*taintedNode
}

type taintedNode struct {
	// taints all have a TimeAdded: their own, or when this replica first saw them.
	taints []corev1.Taint
	next   time.Time
	held   int
}

func (e *evictions) setNode(name core.NodeName, all []corev1.Taint) {
	taints := pods.Evicting(all)
	e.mu.Lock()
	defer e.mu.Unlock()
	old := e.tainted[name]
	switch {
	case len(taints) == 0:
		delete(e.tainted, name)
	case old == nil || !sameTaints(old.taints, taints):
		e.tainted[name] = &taintedNode{taints: taints}
	}
}

func sameTaints(a, b []corev1.Taint) bool {
	return slices.EqualFunc(a, b, func(a, b corev1.Taint) bool { return a.Key == b.Key && a.Value == b.Value })
}

func (e *evictions) gather(add telemetry.AddGauge) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for name, node := range e.tainted {
		if node.held > 0 {
			add(heldMetric, float64(node.held), string(name))
		}
	}
}

// runEvictions has a client of its own, like an add-on, so that no release waits behind it.
func (r *replica) runEvictions(ctx context.Context, host addon.Host, currentConfig func() config.Config) error {
	marker, e := newSoleMarker(host), &r.evictions
	go marker.watch(ctx)
	go marker.run(ctx, currentConfig)
	for clock.Sleep(ctx, evictionTick) {
		e.mu.Lock()
		due := maps.Clone(e.tainted)
		e.mu.Unlock()
		look := evictionLook{replica: r, marker: marker, needed: sync.OnceValue(func() []core.PodUID {
			request, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			needed, err := standing.NeededPods(request, host.Client, host.Namespace)
			if err != nil {
				r.log.Warn("Cannot tell which pods serve the webhooks on picket's writes", "error", err)
			}
			return needed
		})}
		for name, node := range due {
			if time.Now().Before(node.next) {
				continue
			}
			held, err := look.at(ctx, name, node)
			e.mu.Lock()
			switch {
			case err == nil:
				node.held = held
			case errors.Is(err, errNoNode):
				delete(e.tainted, name)
			default:
				node.next = time.Now().Add(evictionRetry)
				r.log.Warn("Cannot see to a node's evictions yet", "node", name, "error", err)
			}
			e.mu.Unlock()
		}
	}
	return nil
}

// evictionLook is one round over the nodes that are due.
type evictionLook struct {
	*replica
	marker *soleMarker
	needed func() []core.PodUID
}

// at returns how many evictions stay held back, and sets the time of the node's next look.
func (l evictionLook) at(ctx context.Context, name core.NodeName, node *taintedNode) (held int, err error) {
	reads, cancel := context.WithTimeout(ctx, requestTimeout)
	d, err := l.gather(reads, l.marker.Client, core.Case{Node: name})
	cancel()
	if err != nil {
		return 0, err
	}
	now := time.Now()
	node.next = now.Add(evictionIdle)
	current := sameTaints(node.taints, pods.Evicting(d.node.Spec.Taints))
	var refused []core.Eviction
	for uid, pod := range d.pods {
		due, ever := pods.EvictionDue(pod, node.taints)
		if !ever || pod.DeletionTimestamp != nil {
			continue
		}
		next := due.Add(evictionTick)
		if now.After(next) {
			next = now.Add(evictionRetry)
		}
		if next.Before(node.next) {
			node.next = next
		}
		if current && pods.EvictionRefused(pod, node.taints, now, l.opts.Namespace) {
			refused = append(refused, core.Eviction{Pod: uid, Sole: l.marker.isSole(pod), Needed: slices.Contains(l.needed(), uid)})
		}
	}
	plan := d.DecideEvictions(refused)
	for _, uid := range plan.Finish {
		err = errors.Join(err, l.finish(ctx, d.pods[uid]))
	}
	if len(plan.Held) > node.held {
		var names []string
		for _, uid := range plan.Held {
			names = append(names, d.pods[uid].Namespace+"/"+d.pods[uid].Name)
		}
		slices.Sort(names)
		e := events.Event{Node: name, NodeUID: d.Node.UID, Warning: true, Reason: "EvictionHeld", Message: fmt.Sprintf(
			"Kubernetes would replace %s, which may still run. Mend the node's link to the API, or power it off and run: picket release %s --confirm-powered-off",
			table.List(names, maxNamed), name)}
		e.Log(l.log, "node", name)
		l.marker.Events.Record(e)
	}
	return len(plan.Held), err
}

func (l evictionLook) finish(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := withWriteTimeout(ctx)
	defer cancel()
	client := l.marker.Client
	// Kubernetes may have taken its condition back, and a Job would then count the pod as its own failure.
	if err := client.SetPodCondition(ctx, pod, "", "", corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: pods.ByTaintManager, Message: "Its node has a NoExecute taint",
	}); err != nil && len(pod.Finalizers) > 0 {
		return ignoreGone(err)
	}
	err := client.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	if err == nil {
		l.log.Info("Finished Kubernetes' eviction of a pod", "node", pod.Spec.NodeName, "namespace", pod.Namespace, "pod", pod.Name)
	}
	return ignoreGone(err)
}
