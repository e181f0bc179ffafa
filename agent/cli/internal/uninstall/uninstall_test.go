package uninstall

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

func TestOnlyPicketsObjectsBelong(t *testing.T) {
	for _, c := range []struct {
		group, namespace, name string
		want                   bool
	}{
		{"", "picket-system", "anything", true},
		{rbac, "", "picket-agent", true},
		{"apiextensions.k8s.io", "", "fencerequests.picket.dev", true},
		{rbac, "kube-node-lease", "picket-agent", true},
		{rbac, "batch", "picket-link-kueue", true},
		{rbac, "", "fences-r-us", false},
		{rbac, "shop", "picket", false},
		{"apps", "default", "picket", false},
	} {
		o := &object{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: c.name}}
		if got := belongs("picket-system", kube.Kind{Group: c.group}, o); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestOnlyPicketsMarksAreCleared(t *testing.T) {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{ResourceVersion: "7", Annotations: map[string]string{"other": "x"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoSchedule}}},
	}
	if _, needed := unmark(&corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: marks.BlocklistedTaint, Effect: corev1.TaintEffectNoSchedule}}}}); needed {
		t.Error("a node would be let into a blocklist")
	}
	if _, needed := unmark(node); needed {
		t.Error("an operator's marks need a patch")
	}
	node.Annotations["picket.dev/requested"] = "x"
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: marks.IsolatedTaint, Effect: corev1.TaintEffectNoSchedule})
	patch, _ := unmark(node)
	got, err := json.Marshal(patch)
	const want = `{"metadata":{"resourceVersion":"7","annotations":{"picket.dev/requested":null}},` +
		`"spec":{"taints":[{"key":"node.kubernetes.io/out-of-service","value":"nodeshutdown","effect":"NoSchedule"}]}}`
	if err != nil || string(got) != want {
		t.Errorf("got %s (%v)", got, err)
	}
}

func TestWhoHoldsUpTheRemoval(t *testing.T) {
	var s survey
	add := func(node string, state core.State, pod core.PodUID, exists bool) {
		s.leases = append(s.leases, core.Lease{Record: core.Record{Self: core.Self{Node: core.NodeName(node), AgentPod: pod}, State: state}})
		if exists {
			s.pods = append(s.pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(pod)}, Spec: corev1.PodSpec{NodeName: node}})
		}
	}
	add("armed", core.Armed, "1", true)
	add("stood-down", core.Armed, "2", false)
	add("disarmed", core.Disarmed, "3", true)
	add("revoked", core.Revoked, "4", true)
	add("lifted", core.Revoked, "5", false)
	add("no-pod", core.Armed, "", false)
	add("no-pod-disarmed", core.Disarmed, "", false)
	for name, c := range map[string][2][]string{
		"fenced":  {s.nodes(s.fenced), {"revoked"}},
		"unit":    {s.nodes(s.unit), {"no-pod"}},
		"armed":   {s.nodes(s.armed), {"armed"}},
		"running": {s.running(), {"armed", "disarmed"}},
	} {
		if !slices.Equal(c[0], c[1]) {
			t.Errorf("%s: got %v, want %v", name, c[0], c[1])
		}
	}
}

func TestWhatARemovalWouldHarm(t *testing.T) {
	running := func(component string, state core.State) survey {
		return survey{
			leases: []core.Lease{{Record: core.Record{Self: core.Self{Node: "a", AgentPod: "1"}, State: state}}},
			pods:   []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{UID: "1", Labels: map[string]string{componentLabel: component}}}},
		}
	}
	// The agent's pod is gone, as after helm uninstall.
	sealed := func(settling core.Reason, stuck ...core.StuckVolume) survey {
		return survey{leases: []core.Lease{{Record: core.Record{
			Self: core.Self{Node: "a", AgentPod: "1"}, State: core.Disarmed, Settling: settling, Stuck: stuck,
		}}}}
	}
	for name, c := range map[string]struct {
		survey survey
		config string
		owed   []string
		want   string
	}{
		"armed":                 {survey: running("agent", core.Armed)},
		"fenced":                {survey: running("agent", core.Fenced), want: "are fenced"},
		"a stuck queue":         {survey: sealed("", core.StuckVolume{Volume: "pv-1", Cause: "busy", Remedy: "reset it"}), want: "pv-1 on a (busy; remedy: reset it)"},
		"one with no remedy":    {survey: sealed("", core.StuckVolume{Volume: "pv-1"}), want: "picket unseal pv-1"},
		"a queue being emptied": {survey: sealed(core.ReasonSealed), want: "are sealed"},
		"a unit":                {survey: running("anchor", core.Armed), want: "systemctl"},
		"a unit that stopped":   {survey: running("anchor", core.Disarmed)},
		"an upstream":           {survey: running("link", core.Disarmed), want: "renews links"},
		"a worker":              {config: "link: {namespaces: [jobs]}", want: "stay so for good"},
		"a worker's dry run":    {config: "{dryRun: true, link: {namespaces: [jobs]}}"},
		"an evicted pod":        {owed: []string{"shop/bare"}, want: "shop/bare"},
	} {
		cfg, err := config.Parse([]byte(c.config))
		if err != nil {
			t.Fatal(err)
		}
		if got := objection(c.survey, cfg, c.owed); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWhatKeepsTheNamespace(t *testing.T) {
	r := removal{release: "picket", result: Result{Deleted: []string{"Secret ns/deleted"}}}
	for name, c := range map[string]struct {
		helmRelease string
		want        bool
	}{
		"deleted": {}, "kube-root-ca.crt": {}, "own-record": {helmRelease: "picket"},
		"my-keys": {want: true}, "another-record": {helmRelease: "shop", want: true},
	} {
		o := &object{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}
		if c.helmRelease != "" {
			o.Labels = map[string]string{"owner": "helm", "name": c.helmRelease}
		}
		if got := r.foreign(secretKind, o); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
