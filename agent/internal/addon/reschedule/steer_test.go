package reschedule

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
)

func parsePod(t *testing.T, text string) *corev1.Pod {
	t.Helper()
	pod := new(corev1.Pod)
	if err := json.Unmarshal([]byte(text), pod); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestSteeringOnlyNarrowsAndCanBeUndone(t *testing.T) {
	const (
		notA = `{"key":"metadata.name","operator":"NotIn","values":["a"]}`
		notB = `{"key":"metadata.name","operator":"NotIn","values":["b"]}`
		ssd  = `"matchExpressions":[{"key":"ssd","operator":"Exists"}]`
	)
	requiring := func(terms string) *corev1.Pod {
		return parsePod(t, `{"spec":{"affinity":{"podAntiAffinity":{},"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[`+terms+`]}}}}}`)
	}
	for what, c := range map[string]struct{ own, want *corev1.Pod }{
		"no terms":      {parsePod(t, `{"spec":{"affinity":{"podAntiAffinity":{},"nodeAffinity":{}}}}`), requiring(`{"matchFields":[` + notA + `,` + notB + `]}`)},
		"alternatives":  {requiring(`{` + ssd + `},{"matchFields":[` + notA + `]}`), requiring(`{` + ssd + `,"matchFields":[` + notA + `,` + notB + `]},{"matchFields":[` + notA + `,` + notA + `,` + notB + `]}`)},
		"an empty term": {requiring(`{}`), requiring(`{}`)},
		"a bound pod":   {parsePod(t, `{"spec":{"nodeName":"a"}}`), parsePod(t, `{"spec":{"nodeName":"a"}}`)},
	} {
		pod := c.own.DeepCopy()
		steer(pod, []string{"c"})
		steer(pod, []string{"a", "b"})
		if diff := cmp.Diff(c.want.Spec, pod.Spec, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s, steered: %s", what, diff)
		}
		unsteer(pod)
		if diff := cmp.Diff(c.own, pod, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s, undone: %s", what, diff)
		}
	}
}

func TestRecordsArePerOwnerAndRevision(t *testing.T) {
	owned := func(name, owner, revision string) string {
		return recordName(parsePod(t, `{"metadata":{"name":"`+name+`","labels":{"controller-revision-hash":"`+revision+`"},"ownerReferences":[{"controller":true,"uid":"`+owner+`"}]}}`))
	}
	if owned("x-0", "x", "1") != owned("", "x", "1") || owned("x-0", "x", "1") == owned("x-0", "x", "2") || owned("x-0", "x", "1") == owned("x-0", "y", "1") {
		t.Error("a record does not belong to exactly one revision of one owner")
	}
	bare := parsePod(t, `{"metadata":{"name":"p","uid":"1"},"spec":{"nodeName":"a"}}`)
	next := successor(bare)
	if next.UID = "2"; recordName(successor(next)) != recordName(bare) || next.Spec.NodeName != "" {
		t.Errorf("the successor %+v is bound, or has a record of its own", next)
	}
}
