package lab

import (
	"context"
	"fmt"
	"maps"
	"net"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab/witness"
)

const writerPort = 7000

// Kind says what owns a writer's pod.
type Kind int

// The kinds of writer.
const (
	Deployment Kind = iota
	StatefulSet
	BarePod
)

// Writer describes one replica that writes to the witness every 50 ms, and
// answers with its identity behind a Service.
type Writer struct {
	Name string
	Kind Kind
	// On is where it starts. It is only a preference, so the pod can move.
	On     *Node
	Labels map[string]string
	// Stubborn makes it ignore SIGTERM, with a week's grace and an hour's preStop hook.
	Stubborn bool
	// Toleration replaces the 300 s for which Kubernetes leaves it on an unreachable node.
	Toleration time.Duration
	// IPv6 gives its Service an IPv6 address.
	IPv6 bool
	// To sends its records to a [Sink], in place of the disk that no cut affects. It then answers nobody.
	To string
	// Mutate has the last word on the pod.
	Mutate func(*corev1.PodTemplateSpec)
}

// StartWriter starts a writer, and waits for its first write.
func (ns *Namespace) StartWriter(ctx context.Context, spec Writer) (*Workload, error) {
	w := &Workload{Namespace: ns.Name, Name: spec.Name}
	service := w.service()
	if spec.IPv6 {
		service.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol}
	}
	service, err := ns.cluster.Client.CoreV1().Services(ns.Name).Create(ctx, service, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	w.Service = net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(writerPort))
	if err := ns.create(ctx, spec.Kind, w.Name, spec.template(w)); err != nil {
		return nil, err
	}
	first, err := w.Await(ctx, "a write", func(witness.Record) bool { return true })
	if err != nil {
		return nil, err
	}
	if w.First = first.By; spec.On != nil && w.First.Node != spec.On.Name {
		return nil, fmt.Errorf("%s started on %s, not on %s", w.Name, w.First.Node, spec.On.Name)
	}
	return w, nil
}

func (w *Workload) service() *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: w.Name}, Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": w.Name},
		Ports:    []corev1.ServicePort{{Name: "tcp", Port: writerPort}, {Name: "udp", Port: writerPort, Protocol: corev1.ProtocolUDP}},
	}}
}

func (spec Writer) template(w *Workload) corev1.PodTemplateSpec {
	role := fmt.Sprintf("-listen=:%d", writerPort)
	if spec.To != "" {
		role = "-to=" + spec.To
	}
	pod := w.template("write", role)
	maps.Copy(pod.Labels, spec.Labels)
	if spec.On != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
				Weight: 100,
				Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
					{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{spec.On.Name}},
				}},
			}},
		}}
	}
	if spec.Stubborn {
		container := &pod.Spec.Containers[0]
		container.Args = append(container.Args, "-ignore-term")
		container.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/workload", "sleep", "1h"}}}}
		pod.Spec.TerminationGracePeriodSeconds = new(int64(7 * 24 * 60 * 60))
	}
	if spec.Toleration > 0 {
		for _, key := range []string{corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady} {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
				Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute,
				TolerationSeconds: new(int64(spec.Toleration / time.Second)),
			})
		}
	}
	if spec.Mutate != nil {
		spec.Mutate(&pod)
	}
	return pod
}

func (ns *Namespace) create(ctx context.Context, kind Kind, name string, pod corev1.PodTemplateSpec) (err error) {
	client, options := ns.cluster.Client, metav1.CreateOptions{}
	meta := metav1.ObjectMeta{Name: name}
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	switch kind {
	case Deployment:
		spec := appsv1.DeploymentSpec{Selector: selector, Template: pod}
		_, err = client.AppsV1().Deployments(ns.Name).Create(ctx, &appsv1.Deployment{ObjectMeta: meta, Spec: spec}, options)
	case StatefulSet:
		spec := appsv1.StatefulSetSpec{Selector: selector, Template: pod, ServiceName: name}
		_, err = client.AppsV1().StatefulSets(ns.Name).Create(ctx, &appsv1.StatefulSet{ObjectMeta: meta, Spec: spec}, options)
	default:
		pod.Name = name
		_, err = client.CoreV1().Pods(ns.Name).Create(ctx, &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}, options)
	}
	return err
}
