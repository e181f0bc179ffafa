package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

const nodeJSON = `{"kind":"Node","apiVersion":"v1","metadata":{"name":"n","resourceVersion":"2"}}`

func serve(t *testing.T, h http.HandlerFunc) string {
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		h(w, r)
	}))
	s.EnableHTTP2 = true
	s.StartTLS()
	t.Cleanup(func() { s.CloseClientConnections(); s.Close() })
	return s.Listener.Addr().String()
}

func answers(t *testing.T, code int, after time.Duration) string {
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(after):
			w.Header().Set("Retry-After", "30")
			w.WriteHeader(code)
			_, _ = fmt.Fprint(w, nodeJSON)
		case <-r.Context().Done():
		}
	})
}

// webhookDown answers in protobuf, as an apiserver does that cannot call a webhook which fails closed.
func webhookDown(t *testing.T) string {
	status := apierrors.NewInternalError(errors.New(`failed calling webhook "policy.example": failed to call webhook: connection refused`)).Status()
	status.Kind, status.APIVersion = "Status", "v1"
	return serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		w.WriteHeader(http.StatusInternalServerError)
		_ = protobuf.NewSerializer(nil, nil).Encode(&status, w)
	})
}

// mute is an address that refuses connections, or takes them and says nothing.
func mute(t *testing.T, refuse bool) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	if refuse {
		_ = l.Close()
	}
	return l.Addr().String()
}

func connect(t *testing.T, first, second string) (context.Context, *Client) {
	path := filepath.Join(t.TempDir(), "config")
	config := `{"current-context":"c","contexts":[{"name":"c","context":{"cluster":"c"}}],
"clusters":[{"name":"c","cluster":{"server":"https://` + second + `","insecure-skip-tls-verify":true}}]}`
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := New(Options{Kubeconfig: path, Servers: []string{first}, Patience: 400 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	t.Cleanup(cancel)
	return ctx, c
}

func TestWriteOutcomes(t *testing.T) {
	for _, tc := range []struct {
		name, first, second string
		want                Outcome
	}{
		{"dead", mute(t, true), answers(t, 200, 0), OK},
		{"silent", mute(t, false), answers(t, 200, 0), OK},
		{"hanging", answers(t, 200, time.Hour), answers(t, 200, 0), OK},
		{"5xx", answers(t, 503, 0), answers(t, 200, 0), OK},
		{"all 5xx", answers(t, 503, 0), answers(t, 500, 0), Failed},
		{"429", answers(t, 429, 0), answers(t, 200, 0), Refused},
		{"all slow", answers(t, 200, 3*time.Second), answers(t, 200, 3*time.Second), OK},
		{"conflict with own copy", answers(t, 200, 550*time.Millisecond), answers(t, 409, 0), OK},
		{"refused, no copy sent", mute(t, false), answers(t, 403, 0), Refused},
		{"refused, a copy hangs", answers(t, 200, time.Hour), answers(t, 403, 0), Failed},
		{"refused after 5xx", answers(t, 500, 0), answers(t, 403, 0), Failed},
		{"no server reaches a webhook", webhookDown(t), webhookDown(t), Refused},
		{"a webhook is down, and the other server", webhookDown(t), mute(t, true), Refused},
		{"a webhook is down, and the other server silent", webhookDown(t), mute(t, false), Refused},
		{"another server reaches the webhook", webhookDown(t), answers(t, 200, 0), OK},
		{"a slow server reaches the webhook", answers(t, 200, 2*time.Second), webhookDown(t), OK},
		{"a webhook is down after 5xx", answers(t, 503, 0), webhookDown(t), Failed},
		{"5xx after a webhook is down", webhookDown(t), answers(t, 503, 0), Failed},
		{"refused after a webhook is down", webhookDown(t), answers(t, 403, 0), Refused},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			ctx, c := connect(t, tc.first, tc.second)
			_, err := c.Nodes().Update(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}})
			if got := Classify(err); got != tc.want || ctx.Err() != nil {
				t.Errorf("got %v (%v), want %v before the deadline", got, err, tc.want)
			}
		})
	}
}

// A link that answers pings stays open, however long its request waits.
func TestAWriteOutlastsASlowWebhook(t *testing.T) {
	t.Parallel()
	const delay = closeAfter + 2*pingAfter
	_, c := connect(t, answers(t, 200, delay), answers(t, 409, delay))
	ctx, cancel := context.WithTimeout(t.Context(), WriteTimeout)
	defer cancel()
	if _, err := c.Nodes().Update(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}); err != nil {
		t.Error(err)
	}
}

func TestMirrorLeavesAbandonedServer(t *testing.T) {
	watching := make(chan struct{}, 9)
	stale := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Query().Has("watch"):
			_ = http.NewResponseController(w).Flush()
			watching <- struct{}{}
		case r.URL.Path == "/api/v1/nodes":
			_, _ = fmt.Fprint(w, `{"kind":"NodeList","apiVersion":"v1","metadata":{"resourceVersion":"1"}}`)
			return
		}
		<-r.Context().Done()
	})
	fresh := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("resourceVersion") == "1" {
			_, _ = fmt.Fprint(w, `{"type":"ADDED","object":`+nodeJSON+`}`)
		} else {
			_, _ = fmt.Fprint(w, nodeJSON)
		}
	})
	ctx, c := connect(t, stale, fresh)
	go func() {
		<-watching
		_, _ = c.Nodes().Get(ctx, "n")
	}()
	var got string
	mirrorCtx, stop := context.WithCancel(ctx)
	defer stop()
	c.Nodes().Mirror(mirrorCtx, metav1.ListOptions{}, Handler[corev1.Node]{Update: func(n *corev1.Node) { got = n.Name; stop() }})
	if got != "n" {
		t.Error("the watch stayed on the stale server")
	}
}

func TestMovesOnlyToAClearlyBetterServer(t *testing.T) {
	for _, tc := range []struct {
		name, first, second string
		stays               bool
	}{
		{"both slow", answers(t, 200, 2*time.Second), answers(t, 200, time.Second), true},
		{"hanging", answers(t, 200, time.Hour), answers(t, 200, 0), false},
		{"hanging, and the other slow", answers(t, 200, time.Hour), answers(t, 200, 500*time.Millisecond), false},
		{"failing, and the other slow", answers(t, 503, 0), answers(t, 200, time.Second), false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			ctx, c := connect(t, tc.first, tc.second)
			preferred := func() string { order, _ := c.pool.plan(); return order[0].addr }
			// A server that stays must do so at once. Leaving one may take the time to learn what slow is.
			for range 4 {
				if _, err := c.Nodes().Get(ctx, "n"); err != nil {
					t.Fatal(err)
				}
				if tc.stays || preferred() != tc.first {
					break
				}
			}
			if stayed := preferred() == tc.first; stayed != tc.stays {
				t.Errorf("stayed with the first server: %t, want %t", stayed, tc.stays)
			}
		})
	}
}
