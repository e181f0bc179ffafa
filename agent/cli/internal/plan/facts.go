package plan

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/attach"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// facts is all that a plan rests on.
type facts struct {
	standing standing.Node
	// record is that of the node's Lease, and is empty if it has none.
	record core.Record
	timing core.Timing
	policy pods.Policy
	nodes  []*corev1.Node
	// pods has every pod that takes room on any node.
	pods []*corev1.Pod
	// labels has those of each namespace that chooses a mode.
	labels map[string]map[string]string
	// volumes has the bound volumes of the node's own pods.
	volumes map[types.UID][]*corev1.PersistentVolume
	notes   []string
}

// Make forecasts a fence of the node. With a config file it goes by that, and
// otherwise by the cluster's. picket need not be installed.
func Make(ctx context.Context, client *kube.Client, namespace string, name core.NodeName, configFile string) (Plan, error) {
	cfg, err := config.Load(configFile)
	if err != nil {
		return Plan{}, err
	}
	cluster, err := standing.Read(ctx, client, namespace)
	if err != nil {
		return Plan{}, err
	}
	node, err := cluster.Find(name)
	if err != nil {
		return Plan{}, err
	}
	name = core.NodeName(node.Name)
	f := facts{standing: cluster.Report(time.Now()).Node(name), nodes: cluster.Nodes, timing: cfg.Timing}
	f.record = cluster.Entries(time.Now())[name].Record
	if configFile == "" {
		f.timing = f.record.Timing
		if cfg, err = standing.ReadConfig(ctx, client, namespace); kube.Classify(err) == kube.NotFound {
			f.notes = append(f.notes, "there is no ConfigMap picket, so this goes by the default settings. --config takes a file.")
		} else if err != nil {
			return Plan{}, fmt.Errorf("%w (--config takes a file instead)", err)
		}
	}
	if len(cluster.Controllers) == 0 {
		f.notes = append(f.notes, "no controller is ready. Until one is, nothing is released.")
	}
	f.policy = pods.Policy{Config: cfg, OwnNamespace: namespace}
	if err := f.readPods(ctx, client); err != nil {
		return Plan{}, err
	}
	return f.plan(), nil
}

func (f *facts) readPods(ctx context.Context, client *kube.Client) (err error) {
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	if f.pods, err = client.Pods(metav1.NamespaceAll).List(ctx, unfinished); err != nil {
		return fmt.Errorf("cannot list pods: %w", err)
	}
	labelled, err := client.Namespaces().List(ctx, metav1.ListOptions{LabelSelector: pods.ModeLabel})
	if err != nil {
		return fmt.Errorf("cannot list namespaces: %w", err)
	}
	f.labels, f.volumes = map[string]map[string]string{}, map[types.UID][]*corev1.PersistentVolume{}
	for _, namespace := range labelled {
		f.labels[namespace.Name] = namespace.Labels
	}
	for _, pod := range f.pods {
		if pod.Spec.NodeName != string(f.standing.Name) {
			continue
		}
		for _, claim := range claims(pod) {
			volume, err := attach.Bound(ctx, client, pod.Namespace, claim)
			if err != nil {
				f.notes = append(f.notes, fmt.Sprintf("the claim %s/%s was not judged: %v", pod.Namespace, claim, err))
			} else if volume != nil {
				f.volumes[pod.UID] = append(f.volumes[pod.UID], volume)
			}
		}
	}
	return nil
}

func claims(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if claim := attach.Claim(pod, volume); claim != "" {
			names = append(names, claim)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// forecast decides the pod's fate. The node's Lease has the last word on its volumes.
func (f facts) forecast(object *corev1.Pod) subject {
	s := subject{object: object, volumes: f.volumes[object.UID]}
	s.Pod, s.source = f.policy.Classify(object, f.labels[object.Namespace])
	s.disks = s.storage()
	s.Tied = s.Tied || slices.ContainsFunc(s.volumes, func(v *corev1.PersistentVolume) bool {
		lasts := v.Spec.ClaimRef != nil && slices.Contains(pods.LastingClaims(object), v.Spec.ClaimRef.Name)
		return lasts && pods.Local(v, object.Spec.NodeName)
	})

	said := core.Record{Fenceable: f.record.Fenceable, Unfenceable: f.record.Unfenceable}
	listed := slices.Contains(said.Fenceable, s.UID) || slices.ContainsFunc(said.Unfenceable, func(p core.UnfenceablePod) bool { return p.UID == s.UID })
	// A pod that an armed node does not list is kept. A node that is not armed has not
	// examined its volumes yet, so they are estimated.
	silent := f.record.State == "" || f.record.State == core.Disarmed
	if s.estimated = s.HasVolume && !s.Tied && !listed && silent; s.estimated {
		said = s.estimate()
	}
	s.Fate = core.Forecast(s.Pod, said)
	if s.Action == core.Pause && s.givesUpDisks() && s.writesBy(directDisk) {
		s.Action = core.Discard
	}
	return s
}

// givesUpDisks reports whether the pod could be replaced elsewhere. Only then are its volumes sealed or shut down.
func (s subject) givesUpDisks() bool { return s.Owned && !s.Pinned && !s.Tied }

// estimate is what an agent would most likely say of the pod's volumes, going by the API.
func (s subject) estimate() core.Record {
	if v, found := s.unstoppable(directDisk); found {
		return core.Record{Unfenceable: []core.UnfenceablePod{{
			UID: s.UID, Reason: core.ReasonNoShutdown, Detail: "no packet filter reaches the volume " + v.name + ", and it is neither ext4 nor xfs",
		}}}
	}
	return core.Record{Fenceable: []core.PodUID{s.UID}}
}
