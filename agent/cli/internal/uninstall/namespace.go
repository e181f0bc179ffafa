package uninstall

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

// removeNamespace deletes the namespace if the chart made it, and nothing of the user's would go with it.
func (r *removal) removeNamespace(ctx context.Context) error {
	namespace, err := r.client.Namespaces().Get(ctx, r.Namespace)
	if kube.Classify(err) == kube.NotFound || err == nil && namespace.DeletionTimestamp != nil {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the namespace: %w", err)
	}
	var why string
	switch {
	case r.KeepNamespace:
		why = "as asked"
	case namespace.Labels[nameLabel] != "picket":
		why = "as the chart did not make it"
	default:
		tenant, err := r.tenant(ctx)
		if err != nil {
			return err
		}
		if tenant == "" {
			return r.delete(ctx, coreKind("Namespace", "namespaces"), namespace.ObjectMeta)
		}
		why = "for the " + tenant
	}
	r.note("The namespace %s stays, %s.", r.Namespace, why)
	if r.release != "" {
		r.note("It holds Helm's record: helm uninstall -n %s %s", r.Namespace, r.release)
	}
	return nil
}

// tenant names a pod or some data in the namespace that is not being removed.
func (r *removal) tenant(ctx context.Context) (string, error) {
	for _, kind := range []kube.Kind{podKind, secretKind, configMapKind, coreKind("PersistentVolumeClaim", "persistentvolumeclaims")} {
		found, err := r.list(ctx, family{kind, metav1.ListOptions{LabelSelector: nameLabel + "!=picket"}}, r.Namespace)
		if err != nil {
			return "", err
		}
		if i := slices.IndexFunc(found, func(o *object) bool { return r.foreign(kind, o) }); i >= 0 {
			return describe(kind, found[i].ObjectMeta), nil
		}
	}
	return "", nil
}

func (r *removal) foreign(kind kube.Kind, o *object) bool {
	helms := o.Labels["owner"] == "helm" && o.Labels["name"] == r.release
	return !helms && o.Name != "kube-root-ca.crt" && !slices.Contains(r.result.Deleted, describe(kind, o.ObjectMeta))
}
