// Package override is how an operator overrules picket: by keeping nodes disarmed,
// and by releasing a node on their word that it is powered off.
package override

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/suspension"
)

// Cluster is one install of picket.
type Cluster struct {
	Client    *kube.Client
	Namespace string
}

// Suspend asks that the target be disarmed, and does not wait for it. It returns what it has stored.
func (c Cluster) Suspend(ctx context.Context, target suspension.Target, asked codec.Suspension) (suspension.Set, error) {
	return c.edit(ctx, false, func(s *suspension.Set) { s.Suspend(target, asked) })
}

// Lift takes back Suspend. For All it takes back every suspension.
func (c Cluster) Lift(ctx context.Context, target suspension.Target) (suspension.Set, error) {
	return c.edit(ctx, target == suspension.All, func(s *suspension.Set) { s.Lift(target) })
}

// edit writes conditionally, so two operators lose none of each other's changes.
// Only with reset does it write over what it cannot read.
func (c Cluster) edit(ctx context.Context, reset bool, change func(*suspension.Set)) (suspension.Set, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	api := c.Client.ConfigMaps(c.Namespace)
	for {
		object, err := api.Get(ctx, suspension.ConfigMap)
		if outcome := kube.Classify(err); outcome != kube.OK && outcome != kube.NotFound {
			return suspension.Set{}, fmt.Errorf("reading the ConfigMap %s: %w", suspension.ConfigMap, err)
		}
		s, err := suspension.Read(object)
		if err != nil && !reset {
			return suspension.Set{}, err
		}
		write := api.Update
		if object == nil {
			object, write = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: suspension.ConfigMap}}, api.Create
		}
		s.Prune(time.Now())
		change(&s)
		text, err := codec.EncodeSuspensions(codec.Suspensions(s))
		if err != nil {
			return suspension.Set{}, err
		}
		object.Data = map[string]string{suspension.Key: text}
		switch _, err = write(ctx, object); kube.Classify(err) {
		case kube.OK:
			return s, nil
		case kube.Conflict:
		case kube.Failed:
			return suspension.Set{}, errors.Join(fmt.Errorf("writing the ConfigMap %s: %w", suspension.ConfigMap, err), errUnsure)
		default:
			return suspension.Set{}, fmt.Errorf("writing the ConfigMap %s: %w", suspension.ConfigMap, err)
		}
	}
}

const requestTimeout = 15 * time.Second

var errUnsure = errors.New("the write may have committed all the same; the command is safe to run again")
