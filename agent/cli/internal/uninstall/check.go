package uninstall

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/addon/reschedule"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/config"
)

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
