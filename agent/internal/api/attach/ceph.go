package attach

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// cephSuffix ends the names of Ceph CSI's drivers, to which Rook adds a prefix.
const cephSuffix = ".csi.ceph.com"

// CephFencing names the drivers of Ceph CSI whose plugin on one node runs with --enable-fencing.
// When such a driver detaches a volume from a node that is out of service, it blocklists the
// node's address for three years. That shuts out every Ceph client on the node.
type CephFencing []string

// FindCephFencing reads the arguments of a node's DaemonSet pods.
func FindCephFencing(pods []*corev1.Pod) (drivers CephFencing) {
	for _, pod := range pods {
		if owner := metav1.GetControllerOfNoCopy(pod); owner == nil || owner.Kind != "DaemonSet" {
			continue
		}
		for _, container := range pod.Spec.Containers {
			value, given := flagValue(container, "enable-fencing")
			// A value that cannot be read here, such as one from a ConfigMap, may be true.
			if on, err := strconv.ParseBool(value); given && (on || err != nil) {
				driver, _ := flagValue(container, "drivername")
				drivers = append(drivers, driver)
			}
		}
	}
	return drivers
}

// flagValue returns the last value that the container gives to a flag of Go's flag
// package, with its literal environment variables expanded.
func flagValue(container corev1.Container, flag string) (value string, given bool) {
	for _, arg := range slices.Concat(container.Command, container.Args) {
		if key, v, _ := strings.Cut(arg, "="); key == "-"+flag || key == "--"+flag {
			value, given = v, true
		}
	}
	for _, env := range container.Env {
		value = strings.ReplaceAll(value, "$("+env.Name+")", env.Value)
	}
	return value, given
}

// Blocklists reports whether a forced detach of the volume may blocklist the node. A
// plugin whose driver's name could not be read may be that of any Ceph volume.
func (c CephFencing) Blocklists(v Volume) bool {
	unnamed := func(driver string) bool { return driver == "" || strings.Contains(driver, "$(") }
	listed := v.Driver != "" && slices.Contains(c, v.Driver)
	mayBeListed := strings.HasSuffix(v.Driver, cephSuffix) && slices.ContainsFunc(c, unnamed)
	return listed || mayBeListed
}

// ShutsOut reports whether a blocklist entry for the node may cut the volume off.
func (c CephFencing) ShutsOut(v Volume) bool {
	return len(c) > 0 && strings.HasSuffix(v.Driver, cephSuffix) || c.Blocklists(v)
}
