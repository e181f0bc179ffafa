package pods

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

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

// ownDevices reports whether the pod has the host's network, or anything from a device plugin or driver.
func ownDevices(pod *corev1.Pod) bool {
	asks := func(c corev1.Container) bool { return len(devices(c)) > 0 }
	return pod.Spec.HostNetwork || len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pod.Spec.Containers, asks) || slices.ContainsFunc(pod.Spec.InitContainers, asks)
}

// devices returns the container's extended resources, which are those with a domain.
func devices(c corev1.Container) (found corev1.ResourceList) {
	for name, amount := range c.Resources.Limits {
		if strings.Contains(string(name), "/") {
			if found == nil {
				found = corev1.ResourceList{}
			}
			found[name] = amount
		}
	}
	return found
}

// priority is what admission resolved the pod's PriorityClass to.
func priority(pod *corev1.Pod) int32 {
	if pod.Spec.Priority == nil {
		return 0
	}
	return *pod.Spec.Priority
}

// On selects the pods that are bound to a node.
func On(node core.NodeName) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", string(node)).String()}
}

// Ready reports whether the API shows the pod as ready.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Finished reports whether the pod has ended, and will not be started again.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Deleted reports whether the pod has been deleted by force, and waits only for finalizers.
func Deleted(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0
}

// Pending reports whether the pod's status shows no sign that a sandbox or a container
// of it has ever run. That alone proves nothing, since a kubelet reports afterwards.
func Pending(pod *corev1.Pod) bool {
	ran := func(c corev1.ContainerStatus) bool {
		return c.ContainerID != "" || c.RestartCount > 0 || c.State.Waiting == nil || c.LastTerminationState != corev1.ContainerState{}
	}
	s := &pod.Status
	hasSandbox := s.PodIP != "" && !pod.Spec.HostNetwork
	return s.Phase == corev1.PodPending && !hasSandbox &&
		!slices.ContainsFunc(slices.Concat(s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses), ran)
}

// Slim drops the bulk of a pod that no mode depends on, so that an agent's
// memory hardly grows with its node's pods.
func Slim(pod *corev1.Pod) {
	if tiedBySpec(pod) {
		// This says in brief what the affinity or the managed fields did.
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: pod.Spec.NodeName}
	}
	pod.ManagedFields, pod.Status = nil, corev1.PodStatus{Phase: pod.Status.Phase}
	delete(pod.Annotations, corev1.LastAppliedConfigAnnotation)
	spec := &pod.Spec
	spec.Affinity, spec.TopologySpreadConstraints, spec.EphemeralContainers = nil, nil, nil
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{
				Name: c.Name, LivenessProbe: c.LivenessProbe, StartupProbe: c.StartupProbe, Resources: corev1.ResourceRequirements{Limits: devices(c)},
			}
		}
	}
}
