// Package apiproxy stands in front of an apiserver and makes it look sick.
//
// It ends TLS, so clients must authenticate with tokens.
package apiproxy

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Fault says what happens to a request. The zero value passes it on.
type Fault struct {
	// Match picks the requests to harm. Nil picks all.
	Match func(*http.Request) bool
	// Percent harms only that share of them, at random. Zero means all.
	Percent int
	// Delay holds a request back. If its client gives up meanwhile, it is dropped.
	Delay time.Duration
	// Status answers in the apiserver's place, with 401, 429 or 503 for example.
	Status int
	// LoseReply lets a write commit and never answers it. Reads pass.
	LoseReply bool
}

// Config describes a proxy.
type Config struct {
	Certificate tls.Certificate
	// Upstream carries requests to the apiserver at UpstreamHost.
	Upstream     *http.Transport
	UpstreamHost string
	// Fault returns the fault now in force for a client.
	Fault func(client netip.Addr) Fault
}

// Proxy is a running proxy.
type Proxy struct {
	config   Config
	listener *listener
	server   *http.Server
	forward  *httputil.ReverseProxy
}

// Serve starts a proxy, which takes the listener over.
func Serve(l net.Listener, config Config) *Proxy {
	quiet := log.New(io.Discard, "", 0)
	p := &Proxy{config: config, listener: &listener{Listener: l}}
	p.forward = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: config.UpstreamHost}) },
		Transport:     config.Upstream,
		FlushInterval: -1,
		ErrorLog:      quiet,
		// An apiserver that is gone gives no answer, not a 502.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	p.server = &http.Server{
		Handler:   http.HandlerFunc(p.handle),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{config.Certificate}},
		ErrorLog:  quiet,
	}
	go func() { _ = p.server.ServeTLS(p.listener, "", "") }()
	return p
}

// Close drops every connection and refuses new ones, as a dead apiserver does.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.listener.closeWhere(func(*conn) bool { return true })
	_ = p.server.Close()
	p.config.Upstream.CloseIdleConnections()
}

func (p *Proxy) handle(w http.ResponseWriter, r *http.Request) {
	f := p.config.Fault(clientOf(r.RemoteAddr))
	if f.Match != nil && !f.Match(r) || f.Percent > 0 && rand.IntN(100) >= f.Percent {
		f = Fault{}
	}
	if f.Delay > 0 {
		select {
		case <-time.After(f.Delay):
		case <-r.Context().Done():
			return
		}
	}
	switch {
	case f.Status != 0:
		refuse(w, f.Status)
	case f.LoseReply && r.Method != http.MethodGet:
		p.forward.ServeHTTP(discard{}, r.WithContext(context.WithoutCancel(r.Context())))
		select {
		case <-r.Context().Done():
		case <-time.After(time.Minute):
		}
		panic(http.ErrAbortHandler)
	default:
		p.forward.ServeHTTP(w, r)
	}
}

func refuse(w http.ResponseWriter, code int) {
	if code == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(metav1.Status{
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusFailure,
		Code:     int32(code),
		Message:  "injected by the lab: " + http.StatusText(code),
		Reason: map[int]metav1.StatusReason{
			http.StatusUnauthorized:        metav1.StatusReasonUnauthorized,
			http.StatusForbidden:           metav1.StatusReasonForbidden,
			http.StatusTooManyRequests:     metav1.StatusReasonTooManyRequests,
			http.StatusInternalServerError: metav1.StatusReasonInternalError,
			http.StatusServiceUnavailable:  metav1.StatusReasonServiceUnavailable,
			http.StatusGatewayTimeout:      metav1.StatusReasonTimeout,
		}[code],
	})
}

func clientOf(remote string) netip.Addr {
	addr, _ := netip.ParseAddrPort(remote)
	return addr.Addr().Unmap()
}

type discard struct{}

func (discard) Header() http.Header         { return http.Header{} }
func (discard) Write(b []byte) (int, error) { return len(b), nil }
func (discard) WriteHeader(int)             {}
