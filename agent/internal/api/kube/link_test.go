package kube

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

// relay forwards to addr. After drop, the connections made so far swallow all bytes, and stay open.
func relay(t *testing.T, addr string) (front string, drop func()) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	var era atomic.Int32
	pipe := func(to, from net.Conn, born int32) {
		_, _ = io.Copy(writerFunc(func(b []byte) (int, error) {
			if era.Load() != born {
				return len(b), nil
			}
			return to.Write(b)
		}), from)
		_ = to.Close()
	}
	go func() {
		for in, err := l.Accept(); err == nil; in, err = l.Accept() {
			if out, err := net.Dial("tcp", addr); err == nil {
				go pipe(in, out, era.Load())
				go pipe(out, in, era.Load())
			}
		}
	}()
	return l.Addr().String(), func() { era.Add(1) }
}

func TestCallLeavesBlackHoledLink(t *testing.T) {
	t.Parallel()
	addr, drop := relay(t, answers(t, 200, 0))
	ctx, c := connect(t, addr, addr)
	for range 2 {
		if _, err := c.Nodes().Get(ctx, "n"); err != nil {
			t.Fatal(err)
		}
		drop()
	}
}

func TestOnlyBlackHoledWatchMoves(t *testing.T) {
	for _, holed := range []bool{true, false} {
		t.Run(fmt.Sprint("holed=", holed), func(t *testing.T) {
			t.Parallel()
			var watches atomic.Int32
			addr, drop := relay(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
				if !r.URL.Query().Has("watch") {
					_, _ = fmt.Fprint(w, `{"kind":"NodeList","apiVersion":"v1","metadata":{"resourceVersion":"1"}}`)
					return
				}
				watches.Add(1)
				_, _ = fmt.Fprint(w, `{"type":"ADDED","object":`+nodeJSON+`}`)
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}))
			ctx, c := connect(t, addr, addr)
			ctx, cancel := context.WithTimeout(ctx, 3500*time.Millisecond)
			defer cancel()
			c.Nodes().Mirror(ctx, metav1.ListOptions{}, Handler[corev1.Node]{Update: func(*corev1.Node) {
				if holed {
					drop()
				}
			}})
			if moved := watches.Load() > 1; moved != holed {
				t.Errorf("%d watches were opened", watches.Load())
			}
		})
	}
}

func TestDiscoveredServerOutlivesItsEndpoint(t *testing.T) {
	other := netip.MustParseAddrPort(answers(t, 200, 0))
	resumed := make(chan struct{}, 99)
	host := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("resourceVersion") {
		case "1":
			_, _ = fmt.Fprint(w, `{"type":"MODIFIED","object":{"kind":"EndpointSlice","apiVersion":"discovery.k8s.io/v1","metadata":{"resourceVersion":"2"}}}`)
		case "2":
			resumed <- struct{}{}
		default:
			_, _ = fmt.Fprintf(w, `{"kind":"EndpointSliceList","apiVersion":"discovery.k8s.io/v1","metadata":{"resourceVersion":"1"},
"items":[{"ports":[{"port":%d}],"endpoints":[{"addresses":["127.0.0.1"]}]}]}`, other.Port())
		}
	})
	ctx, c := connect(t, host, host)
	c.direct = true
	go c.Run(ctx)
	select {
	case <-resumed:
	case <-ctx.Done():
		t.Fatal("the watch never resumed")
	}
	if got := c.Servers(); !slices.Equal(got, []string{other.String()}) {
		t.Errorf("servers = %v, want %v", got, other)
	}
}
