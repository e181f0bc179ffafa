package attach

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestCephFencingIsReadFromTheNodePlugin(t *testing.T) {
	const rbd, cephfs = "rook-ceph.rbd.csi.ceph.com", "rook-ceph.cephfs.csi.ceph.com"
	for name, c := range map[string]struct {
		owner, args, driver  string
		blocklists, shutsOut bool
	}{
		"on":                  {"DaemonSet", `"--drivername=` + rbd + `","--enable-fencing=true"`, rbd, true, true},
		"on with no value":    {"DaemonSet", `"--drivername=` + rbd + `","-enable-fencing"`, rbd, true, true},
		"off":                 {"DaemonSet", `"--drivername=` + rbd + `","--enable-fencing=false"`, rbd, false, false},
		"by default":          {"DaemonSet", `"--drivername=` + rbd + `"`, rbd, false, false},
		"another Ceph driver": {"DaemonSet", `"--drivername=` + rbd + `","--enable-fencing=true"`, cephfs, false, true},
		"other storage":       {"DaemonSet", `"--enable-fencing=true"`, "driver.longhorn.io", false, false},
		"a custom name":       {"DaemonSet", `"--drivername=$(NAME)","--enable-fencing=true"`, "ceph.example.com", true, true},
		"an unknown name":     {"DaemonSet", `"--drivername=$(OTHER)","--enable-fencing=$(OTHER)"`, rbd, true, true},
		"not a node plugin":   {"ReplicaSet", `"--drivername=` + rbd + `","--enable-fencing=true"`, rbd, false, false},
	} {
		pod := parse[corev1.Pod](t, fmt.Sprintf(`{"metadata":{"ownerReferences":[{"kind":%q,"controller":true}]},
			"spec":{"containers":[{},{"args":[%s],"env":[{"name":"NAME","value":"ceph.example.com"}]}]}}`, c.owner, c.args))
		fencing, volume := FindCephFencing([]*corev1.Pod{&pod}), Named(csi(c.driver, "a^b").Name)
		if blocklists, shutsOut := fencing.Blocklists(volume), fencing.ShutsOut(volume); blocklists != c.blocklists || shutsOut != c.shutsOut {
			t.Errorf("%s: blocklists is %v, and shuts out %v", name, blocklists, shutsOut)
		}
	}
}
