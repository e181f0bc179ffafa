package uninstall

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/addon/reschedule"
	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// survey is what the API says of the agents.
type survey struct {
	leases []core.Lease
	pods   []*corev1.Pod
}

func (r *removal) survey(ctx context.Context) (survey, error) {
	pods, err := r.client.Pods(r.Namespace).List(ctx, metav1.ListOptions{LabelSelector: ours})
	if err != nil {
		return survey{}, fmt.Errorf("list picket's pods: %w", err)
	}
	objects, err := r.client.Leases(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: codec.StateLabel})
	if err != nil {
		return survey{}, fmt.Errorf("list the Leases: %w", err)
	}
	s := survey{pods: pods}
	here := func(l *coordinationv1.Lease) bool { return l.Namespace == r.Namespace }
	if len(objects) > 0 && !slices.ContainsFunc(objects, here) {
		return s, fmt.Errorf("picket is not in the namespace %s: use -n %s", r.Namespace, objects[0].Namespace)
	}
	for _, object := range objects {
		// Nothing is released under a Lease that cannot be read.
		if lease, err := codec.DecodeLease(object); err == nil && here(object) {
			s.leases = append(s.leases, lease)
		}
	}
	return s, nil
}

func (s survey) nodes(test func(core.Lease) bool) (names []string) {
	for _, lease := range s.leases {
		if test(lease) {
			names = append(names, string(lease.Node))
		}
	}
	return names
}

func (s survey) agentPod(l core.Lease) *corev1.Pod {
	if i := slices.IndexFunc(s.pods, func(p *corev1.Pod) bool { return core.PodUID(p.UID) == l.AgentPod }); i >= 0 {
		return s.pods[i]
	}
	return nil
}

func held(l core.Lease) bool { return l.Held || l.State == core.Fenced || l.State == core.Revoked }

// fenced reports whether the node is fenced, and picket could still see that through.
func (s survey) fenced(l core.Lease) bool {
	pod := s.agentPod(l)
	podStays := pod != nil && pod.DeletionTimestamp == nil
	return held(l) && (l.AgentPod == "" || podStays)
}

// seals names each volume that stays sealed, with its node and its remedy. Unlike a fence,
// a seal outlasts the agent's pod.
func (s survey) seals() string {
	var all []string
	for _, lease := range s.leases {
		for _, volume := range lease.Stuck {
			volume = marks.Stuck(volume)
			all = append(all, fmt.Sprintf("%s on %s (%s; remedy: %s)", volume.Volume, lease.Node, volume.Cause, volume.Remedy))
		}
		if len(lease.Stuck) == 0 && lease.Settling == core.ReasonSealed {
			all = append(all, fmt.Sprintf("one on %s (it is still emptying the queue; wait for that)", lease.Node))
		}
	}
	return table.Plain(strings.Join(all, ", "))
}

// unit reports whether the node is armed by an agent that no deletion stops. One that
// loses its anchor starts over, and arms again while it has its rights.
func (s survey) unit(l core.Lease) bool {
	pod := s.agentPod(l)
	anchored := pod != nil && pod.Labels[componentLabel] == "anchor" && pod.DeletionTimestamp == nil
	return l.State != core.Disarmed && (l.AgentPod == "" || anchored)
}

// runs reports whether a part of picket has a pod that is not on its way out.
func (s survey) runs(component string) bool {
	return slices.ContainsFunc(s.pods, func(p *corev1.Pod) bool { return p.Labels[componentLabel] == component && p.DeletionTimestamp == nil })
}

// armed reports whether the node may still depend on its jury and its rights. An
// agent whose pod has gone stands down without a write.
func (s survey) armed(l core.Lease) bool {
	return l.State != core.Disarmed && !held(l) && s.agentPod(l) != nil
}

// running lists the nodes on which a pod of picket's has yet to end. A fenced node
// may be out of reach, and is not waited for.
func (s survey) running() (nodes []string) {
	away := s.nodes(held)
	for _, pod := range s.pods {
		if node := pod.Spec.NodeName; node != "" && !slices.Contains(away, node) && !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// banned lists the pods that the node will never run again.
func banned(l core.Lease) []core.PodUID {
	uids := slices.Clone(l.Spent)
	for _, pod := range l.Released {
		if !pod.Deleted {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

// check refuses before anything is changed.
func (r *removal) check(ctx context.Context) error {
	s, err := r.survey(ctx)
	if err != nil || r.Force {
		return err
	}
	owed, err := r.owed(ctx)
	if err != nil {
		return err
	}
	settings, err := r.client.ConfigMaps(r.Namespace).Get(ctx, "picket")
	if kube.Classify(err) == kube.NotFound {
		settings = new(corev1.ConfigMap)
	} else if err != nil {
		return fmt.Errorf("read picket's config: %w", err)
	}
	// A config that is refused switches nothing on.
	cfg, _ := config.Parse([]byte(settings.Data["config.yaml"]))
	if harm := objection(s, cfg, slices.Sorted(maps.Values(owed))); harm != "" {
		return fmt.Errorf("%s. Nothing was changed; --force goes ahead", harm)
	}
	return nil
}

// objection says how a removal would harm pods, and what to do first.
func objection(s survey, cfg config.Config, owed []string) string {
	switch seals, fenced, units := s.seals(), s.nodes(s.fenced), s.nodes(s.unit); {
	case seals != "":
		return "these volumes are sealed, and may hold writes that would land on their next owner's data: " + seals
	case len(fenced) > 0:
		return "these nodes are fenced, and only picket can release their pods: " + names(fenced) +
			". Let them heal, take back any request by picket unfence, or delete the Node of one that is gone"
	case len(units) > 0:
		return "these nodes are armed by an agent outside the DaemonSet, which would stay armed: " + names(units) +
			". On each, first run systemctl disable --now picket-agent"
	case cfg.Link.Downstream() && !cfg.DryRun:
		return "pods here depend on a link to another cluster; any that is paused would stay so for good. First see that the link is up, and take link out of the config"
	case s.runs("link"):
		return "this cluster renews links to others, whose pods would be paused. First take link out of their configs, and then out of this one"
	case len(owed) > 0:
		return "the rescheduler has evicted these pods, and has yet to create them again: " + names(owed) + ". Wait for that"
	}
	return ""
}

// owed finds the rescheduler's records that hold the only copy of a pod, and names that pod.
func (r *removal) owed(ctx context.Context) (map[string]string, error) {
	records, err := r.client.ConfigMaps(r.Namespace).List(ctx, metav1.ListOptions{LabelSelector: reschedule.Records})
	if err != nil {
		return nil, fmt.Errorf("list the rescheduler's records: %w", err)
	}
	owed := map[string]string{}
	for _, record := range records {
		if pod, ok := reschedule.Owed(record); ok {
			owed[record.Name] = pod
		}
	}
	return owed, nil
}
