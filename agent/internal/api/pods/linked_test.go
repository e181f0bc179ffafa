package pods

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/config"
)

func TestLinked(t *testing.T) {
	c, err := config.Parse([]byte("{defaultMode: exempt, link: {selector: queued}}"))
	if err != nil {
		t.Fatal(err)
	}
	queued := labelled("queued", "yes")
	for name, test := range map[string]struct {
		pod  *corev1.Pod
		want bool
	}{
		"chosen":               {newPod(queued), true},
		"tolerates everything": {newPod(queued, tolerating(corev1.Toleration{Operator: corev1.TolerationOpExists})), true},
		"not chosen":           {newPod(), false},
		"labelled exempt":      {newPod(queued, labelled(ModeLabel, "exempt")), false},
		"static":               {newPod(queued, mirror), false},
		"a DaemonSet's":        {newPod(queued, ownedBy("apps/v1", "DaemonSet", true)), false},
		"picket's":             {newPod(queued, in("picket-system")), false},
	} {
		if got := (Policy{Config: c, OwnNamespace: "picket-system"}).Linked(test.pod); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
		if (Policy{Config: config.Default()}).Linked(test.pod) {
			t.Errorf("%s: linked with no link in the config", name)
		}
	}
}
