package reschedule

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func decode(text string) (*record, error) {
	return decodeRecord(&corev1.ConfigMap{Data: map[string]string{recordKey: text}})
}

func TestARecordOfVersion1(t *testing.T) {
	r, err := decode(`{"version":1,"of":"Pod n/p","moves":[{"node":"a","at":"2026-01-01T12:05:00Z"}],"expires":"2026-01-01T13:05:00Z",
		"resubmit":{"old":"1","pod":{"metadata":{"name":"p"}}}}`)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(r.avoid(), []string{"a"}) || r.Resubmit.Pod.Name != "p" || r.expired(minute(600)) {
		t.Errorf("a record that owes a pod reads as %+v", r)
	}
	if r.Resubmit = nil; r.expired(minute(64)) || !r.expired(minute(66)) {
		t.Error("it does not expire when it says")
	}
	on := func(node string, created int) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(minute(created))}, Spec: corev1.PodSpec{NodeName: node}}
	}
	if !r.covers(on("a", 4)) || r.covers(on("a", 6)) || r.covers(on("b", 4)) {
		t.Error("a move covers other pods than those that were on the node")
	}
	for text, cause := range map[string]string{``: "malformed", `{"version":2}`: "version 2", `{"version":1,"resubmit":{}}`: "has none"} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gives %v, want %q", text, err, cause)
		}
	}
}

func TestTheCertificateIsRenewedBeforeItEnds(t *testing.T) {
	secret := &corev1.Secret{Data: map[string][]byte{corev1.TLSCertKey: []byte("damaged")}}
	expect := func(want bool, host string, days int) {
		t.Helper()
		if renewed, err := renew(secret, host, noon.AddDate(0, 0, days)); err != nil || renewed != want {
			t.Fatalf("on day %d for %s, renewed is %t: %v", days, host, renewed, err)
		}
	}
	expect(true, "a.svc", 0)
	first := secret.Data[corev1.TLSCertKey]
	expect(false, "a.svc", 270)
	expect(true, "a.svc", 280)
	if !bytes.Equal(secret.Data[previousKey], first) {
		t.Error("the certificate that other replicas still serve is no longer trusted")
	}
	expect(true, "b.svc", 280)
}
