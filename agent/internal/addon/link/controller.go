package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/addon"
	"github.com/picket-dev/picket/agent/internal/addon/link/kueue"
	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// linkOffPause is the time between looks at the config while it has no link.
	linkOffPause = 10 * time.Second
	sweepPause   = 5 * time.Second
	readTimeout  = 10 * time.Second
	// markTimeout is the most that marking its pods delays the removal of a job.
	markTimeout = time.Second
	maxMarks    = 8
)

type inController struct{ addon.Host }

// InController removes, while the link to an upstream cluster has stalled, each job that
// the pause would make fail. The upstream would take a failure for the job's result,
// but dispatches a job that has vanished again.
func InController(ctx context.Context, host addon.Host, currentConfig func() config.Config) error {
	r := inController{host}
	var stall protocol.Stall
	var sweptAt core.Instant
	// due outlasts the stall, until the API has answered a sweep.
	due := false
	for pause := time.Duration(0); clock.Sleep(ctx, pause); {
		cfg := currentConfig()
		if !cfg.Link.Downstream() || cfg.DryRun {
			stall, due, pause = protocol.Stall{}, false, linkOffPause
			continue
		}
		pause = time.Second
		request, cancel := context.WithTimeout(ctx, readTimeout)
		lease, err := r.Client.Leases(r.Namespace).Get(request, protocol.WorkerLease)
		cancel()
		var record protocol.Record
		if err == nil {
			record, _ = protocol.Decode(lease.Annotations) // The agents report one that cannot be read.
		} else if kube.Classify(err) != kube.NotFound {
			continue
		}
		now := clock.Now()
		if due = stall.Read(now, record) || due; due && now.Since(sweptAt) >= sweepPause {
			err := r.removeFragile(ctx, cfg)
			if sweptAt, due = now, kube.Classify(err) == kube.Failed || kube.WebhookFailed(err); err != nil && ctx.Err() == nil {
				r.Log.Error("Cannot remove the jobs that a pause would fail", "error", err)
			}
		}
	}
	return nil
}

func (r inController) removeFragile(ctx context.Context, cfg config.Config) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	byWorkload, err := r.linkedPods(ctx, cfg)
	if err != nil || len(byWorkload) == 0 {
		return err
	}
	copies, err := kueue.Workloads(r.Client, metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: kueue.OriginLabel})
	errs := []error{err}
	for _, w := range copies {
		own := byWorkload[protocol.KeyOf(w.Namespace, w.Name)]
		if len(own) == 0 || w.DeletionTimestamp != nil {
			continue
		}
		deadline, err := kueue.JobDeadline(ctx, r.Client, w)
		errs = append(errs, err)
		if why := fragility(own, deadline, time.Now()); why != "" {
			errs = append(errs, r.removeCopy(ctx, w, own, why))
		}
	}
	return errors.Join(errs...)
}

func (r inController) removeCopy(ctx context.Context, w *kueue.Workload, own []*corev1.Pod, why string) error {
	r.markDisrupted(ctx, own)
	if err := kueue.Remove(ctx, r.Client, w); err != nil {
		return err
	}
	message := fmt.Sprintf("Removed workload %s/%s while the link to the upstream cluster is down, because %s", w.Namespace, w.Name, why)
	r.Log.Warn(message, "event", "LinkJobRemoved")
	r.Events.Record(events.Event{Node: core.NodeName(own[0].Spec.NodeName), Warning: true, Reason: "LinkJobRemoved", Message: message})
	return nil
}

// markDisrupted sets DisruptionTarget on pods that are about to go with their job. The removal
// does not depend on it: the job that would read the mark goes first, and must not fail meanwhile.
func (r inController) markDisrupted(ctx context.Context, own []*corev1.Pod) {
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(maxMarks)
	for _, pod := range own {
		group.Go(func() error {
			return r.Client.SetPodCondition(ctx, pod, "", "", corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue,
				Reason: "LinkJobRemoved", Message: "Its job is removed while the link to the upstream cluster is down",
			})
		})
	}
	if err := group.Wait(); err != nil {
		r.Log.Debug("Cannot mark the pods of a job before its removal", "error", err)
	}
}

// linkedPods lists the bound pods that depend on the link, by workload.
func (r inController) linkedPods(ctx context.Context, cfg config.Config) (map[protocol.Key][]*corev1.Pod, error) {
	options := metav1.ListOptions{FieldSelector: "spec.nodeName!=,status.phase!=Succeeded"}
	if selector := cfg.Link.Pods.Selector; selector != nil {
		options.LabelSelector = selector.String()
	}
	namespaces := cfg.Link.Pods.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	policy := pods.Policy{Config: cfg, OwnNamespace: r.Namespace}
	byWorkload := map[protocol.Key][]*corev1.Pod{}
	for _, namespace := range namespaces {
		all, err := r.Client.Pods(namespace).List(ctx, options)
		if err != nil {
			return nil, err
		}
		for _, pod := range all {
			if key := kueue.KeyOf(pod); key != "" && linked(policy, pod) {
				byWorkload[key] = append(byWorkload[key], pod)
			}
		}
	}
	return byWorkload, nil
}
