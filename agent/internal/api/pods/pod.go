package pods

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

// UID names the pod as its cgroup does. A mirror pod has a UID of its own in
// the API, and carries that of its static pod in an annotation.
func UID(pod *corev1.Pod) core.PodUID {
	return core.PodUID(cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID)))
}

// static trusts the annotation, because the API refuses to add or change it
// later, and a kubelet never runs a pod that was created with it.
func static(pod *corev1.Pod) bool {
	_, ok := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return ok
}

// daemon ignores the API group, so that it covers OpenKruise's DaemonSet too.
func daemon(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

// owned takes any controller to recreate its pods, as kubectl drain does. A Node
// owns mirror pods and recreates nothing.
func owned(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && (owner.APIVersion != "v1" || owner.Kind != "Node")
}

// Addresses returns the addresses that are the pod's alone. A host-network pod
// has none, and a finished pod's may already belong to another.
func Addresses(pod *corev1.Pod) []netip.Addr {
	if pod.Spec.HostNetwork || Finished(pod) {
		return nil
	}
	var addresses []netip.Addr
	for _, ip := range append([]corev1.PodIP{{IP: pod.Status.PodIP}}, pod.Status.PodIPs...) {
		address, err := netip.ParseAddr(ip.IP)
		address = address.Unmap().WithZone("")
		if err == nil && !address.IsUnspecified() && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
