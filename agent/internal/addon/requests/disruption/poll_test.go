package disruption

import (
	"crypto/rand"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A question that the codec refuses would make the node's Lease unreadable.
func TestOnlyTokensAreQuestions(t *testing.T) {
	token := rand.Text()
	for text, want := range map[string]string{token: token, "A B": "", `A"B`: "", strings.Repeat("A", 200): ""} {
		if got := Question(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{questionAnnotation: text}}}); got != want {
			t.Errorf("%q gave %q", text, got)
		}
	}
}

func TestOnlyFreshAnswersCount(t *testing.T) {
	for name, c := range map[string]struct {
		question            string
		known, stands, want bool
	}{
		"its own":                            {"OWN", false, false, true},
		"a later asker's":                    {"LATER", true, true, true},
		"an earlier asker's, written late":   {"EARLIER", true, false, false},
		"the old one, asked again":           {"OLD", true, true, false},
		"any other, with the old one unread": {"LATER", false, true, false},
		"none":                               {"", true, true, false},
	} {
		if got := (asking{"OWN", "OLD", c.known}).answeredBy(c.question, func() bool { return c.stands }); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
