package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
)

const (
	statusConfigMap = "picket-link-status"
	statusKey       = "status.json"
	// staleAfter is how much older than the term a status may be, for the skew of wall clocks.
	staleAfter = 30 * time.Second
)

// publish keeps the status in the upstream's API: at each change, and twice a term.
func (s *server) publish(ctx context.Context) {
	var last Status
	failing := false
	alike := func(a, b LinkStatus) bool {
		a.Age, b.Age = 0, 0
		return a == b
	}
	for clock.Sleep(ctx, min(s.config.Timing.Interval(), time.Second)) {
		status := s.status()
		if slices.EqualFunc(status.Links, last.Links, alike) && status.Time.Sub(last.Time).Abs() < status.Term/2 {
			continue
		}
		err := s.store(ctx, status)
		if err == nil {
			last = status
		} else if !failing && ctx.Err() == nil {
			s.log.Warn("Cannot publish the status; will keep trying", "error", err)
		}
		failing = err != nil
	}
}

func (s *server) store(ctx context.Context, status Status) error {
	ctx, cancel := s.request(ctx)
	defer cancel()
	text, err := json.Marshal(status)
	if err != nil {
		return err
	}
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: statusConfigMap}, Data: map[string]string{statusKey: string(text)}}
	patch, err := json.Marshal(object)
	if err != nil {
		return err
	}
	maps := s.client.ConfigMaps(s.namespace)
	if _, err = maps.Patch(ctx, statusConfigMap, types.MergePatchType, patch); kube.Classify(err) == kube.NotFound {
		_, err = maps.Create(ctx, object)
	}
	return err
}

// ReadStatus returns what `picket link` last published in that namespace.
func ReadStatus(ctx context.Context, client *kube.Client, namespace string) (Status, error) {
	object, err := client.ConfigMaps(namespace).Find(ctx, statusConfigMap)
	if err != nil {
		return Status{}, err
	}
	if object == nil || object.Data[statusKey] == "" {
		return Status{}, errors.New("picket link has never reported in this cluster; it runs only in an upstream, with link set in the config")
	}
	return decodeStatus(object.Data[statusKey], time.Now())
}
