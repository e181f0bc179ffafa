package lab

import (
	"context"
	"fmt"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Sink is a witness on the network: a pod that stores what writers send it, in the order of arrival.
// Each of its addresses takes TCP and UDP, and fits [Writer.To] after tcp:// or udp://.
type Sink struct {
	// Service and Service6 go through kube-proxy, and Pod does not. Only a dual-stack cluster has Service6.
	Service, Service6, Pod string
}

// StartSink starts a sink, which no fence stops.
func (ns *Namespace) StartSink(ctx context.Context, on *Node) (Sink, error) {
	w := &Workload{Namespace: ns.Name, Name: "sink"}
	service := w.service()
	service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	service, err := ns.cluster.Client.CoreV1().Services(ns.Name).Create(ctx, service, metav1.CreateOptions{})
	if err != nil {
		return Sink{}, err
	}
	pod := w.template("sink", fmt.Sprintf("-listen=:%d", writerPort))
	pod.Spec.NodeName, pod.Labels["picket.dev/mode"] = on.Name, "exempt"
	if err := ns.create(ctx, BarePod, w.Name, pod); err != nil {
		return Sink{}, err
	}
	pods, err := ns.cluster.WaitPods(ctx, ns.Name, "app="+w.Name, 1)
	if err != nil {
		return Sink{}, err
	}
	at := func(ip string) string { return net.JoinHostPort(ip, strconv.Itoa(writerPort)) }
	sink := Sink{Service: at(service.Spec.ClusterIP), Pod: at(pods[0].Status.PodIP)}
	if ips := service.Spec.ClusterIPs; len(ips) > 1 {
		sink.Service6 = at(ips[1])
	}
	return sink, nil
}
