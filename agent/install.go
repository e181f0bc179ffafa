package agent

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
)

// readInstall tells the core what is left of the DaemonSet that owns the agent's pod.
func readInstall(ctx context.Context, p *process, own *corev1.Pod) {
	request, cancel := context.WithTimeout(ctx, core.InstallTimeout)
	defer cancel()
	var found core.Install
	if owner := metav1.GetControllerOf(own); owner != nil && owner.Kind == "DaemonSet" {
		found = findInstall(request, p.client, p.opts.Namespace, owner.Name)
	}
	p.tell(ctx, func(_ core.Instant, c *core.Agent) { c.ReadInstall(found) })
}

func findInstall(ctx context.Context, client *kube.Client, namespace, daemonSet string) core.Install {
	kind := kube.Kind{Group: "apps", Version: "v1", Name: "DaemonSet", Plural: "daemonsets"}
	set, err := kube.Objects[kube.Object[struct{}, struct{}]](client, kind, namespace).Get(ctx, daemonSet)
	if terminating := err == nil && set.DeletionTimestamp != nil; terminating || kube.Classify(err) == kube.NotFound {
		return core.Install{Deleted: true}
	}
	// The pods of a namespace may be deleted before all else in it.
	own, err := client.Namespaces().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + namespace})
	return core.Install{
		Deleted: len(own) > 0 && own[0].DeletionTimestamp != nil, Forbidden: apierrors.IsForbidden(err), Unauthorized: apierrors.IsUnauthorized(err),
	}
}
