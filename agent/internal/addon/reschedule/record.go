package reschedule

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

const (
	recordVersion = 1
	recordLabel   = "picket.dev/moves"
	recordKey     = "moves.json"
)

// record is what is remembered of one revision of one owner, or of one line of bare pods.
// Each has a ConfigMap, and every write to it is conditional.
type record struct {
	Version int `json:"version"`
	// Of names the workload for people.
	Of      string    `json:"of"`
	Moves   []move    `json:"moves,omitempty"`
	Expires time.Time `json:"expires"`
	// Stopped means that its pods are neither moved nor steered any more.
	Stopped bool `json:"stopped,omitempty"`
	// Resubmit is owed until its pod exists. The record does not expire meanwhile.
	Resubmit *resubmission `json:"resubmit,omitempty"`

	stored metav1.ObjectMeta
}

type move struct {
	Node string    `json:"node"`
	At   time.Time `json:"at"`
}

type resubmission struct {
	Old types.UID   `json:"old"`
	Pod *corev1.Pod `json:"pod"`
}

// recordName is the same for a pod and for its replacement, also before that has a name.
func recordName(pod *corev1.Pod) string {
	line := origin(pod)
	if owner := metav1.GetControllerOf(pod); owner != nil {
		line = string(owner.UID) + "/" + cmp.Or(pod.Labels["controller-revision-hash"], pod.Labels["pod-template-hash"])
	}
	return fmt.Sprintf("picket-moves-%.12x", sha256.Sum256([]byte(pod.Namespace+"/"+line)))
}

func describe(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOf(pod); owner != nil {
		return fmt.Sprintf("%s %s/%s", owner.Kind, pod.Namespace, owner.Name)
	}
	return fmt.Sprintf("Pod %s/%s", pod.Namespace, pod.Name)
}

func (r *record) expired(now time.Time) bool { return r.Resubmit == nil && now.After(r.Expires) }

func (r *record) tried() []string {
	var nodes []string
	for _, m := range r.Moves {
		nodes = append(nodes, m.Node)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// avoid lists the nodes to steer a new pod away from.
func (r *record) avoid() []string {
	if r.Stopped {
		return nil
	}
	return r.tried()
}

// covers reports whether a move that is already recorded allows for this pod's: it was on
// the node by then. So the replicas on one sick node cost one move, and so does a retry.
func (r *record) covers(pod *corev1.Pod) bool {
	return slices.ContainsFunc(r.Moves, func(m move) bool {
		return m.Node == pod.Spec.NodeName && m.At.After(pod.CreationTimestamp.Add(time.Second))
	})
}

func decodeRecord(object *corev1.ConfigMap) (*record, error) {
	r := &record{stored: object.ObjectMeta}
	switch err := json.Unmarshal([]byte(object.Data[recordKey]), r); {
	case err != nil:
		return nil, fmt.Errorf("the ConfigMap %s is malformed: %w", object.Name, err)
	case r.Version != recordVersion:
		return nil, fmt.Errorf("the ConfigMap %s has version %d, and this picket reads %d", object.Name, r.Version, recordVersion)
	case r.Resubmit != nil && r.Resubmit.Pod == nil:
		return nil, fmt.Errorf("the ConfigMap %s is to resubmit a pod, and has none", object.Name)
	}
	return r, nil
}

type store struct {
	api kube.Resource[corev1.ConfigMap]
}

// load reads a record afresh. One that is missing or has expired is empty.
func (s store) load(ctx context.Context, name string) (*record, error) {
	object, err := s.api.Get(ctx, name)
	if kube.Classify(err) == kube.NotFound {
		return &record{stored: metav1.ObjectMeta{Name: name}}, nil
	}
	if err != nil {
		return nil, err
	}
	r, err := decodeRecord(object)
	if err == nil && r.expired(time.Now()) {
		r = &record{stored: r.stored}
	}
	return r, err
}

func (s store) save(ctx context.Context, r *record) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	object := &corev1.ConfigMap{ObjectMeta: r.stored, Data: map[string]string{recordKey: string(data)}}
	metav1.SetMetaDataLabel(&object.ObjectMeta, recordLabel, "true")
	if object, err = s.api.Put(ctx, object); err == nil {
		r.stored = object.ObjectMeta
	}
	return err
}

func (s store) remove(ctx context.Context, r *record) error {
	return kube.Ignore(s.api.Delete(ctx, r.stored.Name, *metav1.NewRVDeletionPrecondition(r.stored.ResourceVersion)), kube.NotFound)
}

// Records selects the ConfigMaps that the rescheduler writes.
const Records = recordLabel

// Owed names the pod of which the record holds the only copy, if there is one.
func Owed(object *corev1.ConfigMap) (pod string, owed bool) {
	r, err := decodeRecord(object)
	if err != nil || r.Resubmit == nil {
		return "", false
	}
	return r.Resubmit.Pod.Namespace + "/" + r.Resubmit.Pod.Name, true
}
