package e2e

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

const (
	webhookName    = "policy.lab.example"
	webhookTimeout = 10 * time.Second
)

const servedWebhook = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - name: ` + webhookName + `
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: %[2]d
    clientConfig: {caBundle: %[3]s, service: {namespace: %[1]s, name: webhook, port: 7000, path: %[4]s}}
    %[5]s
`

// webhook starts one pod of a Deployment on the node, registers it with the further fields given as YAML,
// and waits until the apiserver calls it. At the path /never it does not answer. The caller defers remove.
func (v versus) webhook(n *lab.Node, path, fields string) (server *lab.Workload, remove func()) {
	v.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey("webhook."+v.ns.Name+".svc", nil, nil)
	v.ok(err)
	server = v.writer(lab.Writer{Name: "webhook", On: n, Mutate: func(pod *corev1.PodTemplateSpec) {
		container := &pod.Spec.Containers[0]
		container.Args = append(container.Args, "-webhook")
		container.Env = append(container.Env, corev1.EnvVar{Name: "TLS_CERT", Value: string(chain)}, corev1.EnvVar{Name: "TLS_KEY", Value: string(key)})
	}})
	// One that fails closed would refuse writes for as long as its Service had no endpoint.
	_, err = v.Kubectl(v.ctx, "wait", "endpointslices", "--namespace="+v.ns.Name, "--selector=kubernetes.io/service-name=webhook", "--for=jsonpath={.endpoints[0].conditions.ready}=true")
	v.ok(err)
	v.ok(v.Apply(v.ctx, fmt.Appendf(nil, servedWebhook, v.ns.Name, webhookTimeout/time.Second, base64.StdEncoding.EncodeToString(chain), path, fields)))
	remove = sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(v.ctx), time.Minute)
		defer cancel()
		if err := v.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Delete(ctx, v.ns.Name, metav1.DeleteOptions{}); err != nil {
			v.Error(err)
		}
	})
	if err := lab.Until(v.ctx, "a call of the webhook", func() error {
		v.tryWrites(n, 300*time.Millisecond)
		log, err := server.Log()
		if err == nil && len(log.Only(witness.Answer)) == 0 {
			err = errors.New("there has been none")
		}
		return err
	}); err != nil {
		remove()
		v.Fatal(err)
	}
	return server, remove
}

// tryWrites puts a Lease and then a Node through admission, in a dry run. Their outcome does not matter.
func (v versus) tryWrites(n *lab.Node, patience time.Duration) {
	ctx, cancel := context.WithTimeout(v.ctx, patience)
	defer cancel()
	dry := []string{metav1.DryRunAll}
	_, _ = v.Client.CoordinationV1().Leases(v.ns.Name).Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "trial"}}, metav1.CreateOptions{DryRun: dry})
	_, _ = v.Client.CoreV1().Nodes().Patch(ctx, n.Name, types.MergePatchType, []byte(`{"metadata":{"labels":{"trial":""}}}`), metav1.PatchOptions{DryRun: dry})
}

// The one pod of a webhook on all writes is on the node that is cut off, so each write takes its timeout.
func (v versus) slowWebhook() {
	victim := v.node(3)
	w := v.writers(lab.Writer{Name: "writer", On: victim}, lab.Writer{Name: "bystander", On: v.node(1)})
	writer := w[0]
	v.untouched(w[1])
	// Kubernetes itself would stop if its own Leases were that slow.
	server, remove := v.webhook(victim, "/", `failurePolicy: Ignore
    namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kube-node-lease]}]}
    rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"]}]`)
	defer remove()
	if v.withPicket {
		v.comesToShow(v.asAdmin("doctor"), 0, `webhooks +warning +`+webhookName)
	}

	cut := time.Now()
	v.ok(v.Isolate(victim))
	if !v.withPicket {
		_, err := v.Client.CoreV1().ConfigMaps(v.ns.Name).Create(v.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "slow"}}, metav1.CreateOptions{})
		v.ok(err)
		took := time.Since(cut).Round(time.Millisecond)
		if v.Logf("a write took %s, and succeeded", took); took < webhookTimeout {
			v.Errorf("want it to take the webhook's %s", webhookTimeout)
		}
		v.untouched(writer, server)
		v.untouchedSince(cut, writer, server)
		return
	}
	for _, moving := range []*lab.Workload{writer, server} {
		v.awaitRelease(moving)
		v.step(moving.Name + " is released")
	}
	v.ordered(writer)
	v.ordered(server)
	v.step("both run elsewhere")
	v.healAndSettle()
	v.step("healed, with the webhook in place")
}

// A webhook never answers for the kinds that picket writes beside a release.
func (v versus) slowWebhookKinds() {
	victim := v.node(1)
	writer := v.writer(lab.Writer{Name: "writer", On: victim})
	_, remove := v.webhook(v.node(2), "/never", `failurePolicy: Ignore
    rules: [{operations: ["*"], apiGroups: ["", events.k8s.io], apiVersions: ["*"], resources: [nodes, nodes/status, pods/status, events]}]`)
	defer remove()
	deletion := v.followDeletion(writer)

	cut := time.Now()
	v.ok(v.Isolate(victim))
	_, released := deletion()
	v.within(releaseTime+aMoment, "the release", cut, released)
	// The taint is late, so the first replacement may be bound to the victim, which it prefers.
	v.ordered(writer)
}
