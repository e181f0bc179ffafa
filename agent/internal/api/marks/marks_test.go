package marks

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

func TestOnlyPicketsTaintsChange(t *testing.T) {
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	operators := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoSchedule}
	both := core.Marks{Tainted: true, OutOfService: true}
	for name, c := range map[string]struct {
		before []corev1.Taint
		want   core.Marks
		after  []corev1.Taint
	}{
		"added beside a cordon":           {[]corev1.Taint{cordon}, both, []corev1.Taint{cordon, isolated, outOfService}},
		"removed from beside a cordon":    {[]corev1.Taint{isolated, cordon, outOfService}, core.Marks{}, []corev1.Taint{cordon}},
		"already there":                   {[]corev1.Taint{isolated, outOfService}, both, []corev1.Taint{isolated, outOfService}},
		"an operator's is not removed":    {[]corev1.Taint{operators}, core.Marks{}, []corev1.Taint{operators}},
		"an operator's is not duplicated": {[]corev1.Taint{operators}, both, []corev1.Taint{operators, isolated}},
	} {
		t.Run(name, func(t *testing.T) {
			got, changed := Taints(&corev1.Node{Spec: corev1.NodeSpec{Taints: c.before}}, c.want)
			if diff := cmp.Diff(c.after, got); diff != "" || changed == cmp.Equal(c.before, c.after) {
				t.Errorf("changed is %v\n%s", changed, diff)
			}
		})
	}
	if got := Read(&corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{cordon, operators}}}); got != (core.Marks{}) {
		t.Errorf("took other taints for picket's: %+v", got)
	}
}
