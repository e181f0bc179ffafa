package kube

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// The states of an attempt. It leaves unsent only once, which is what makes withdrawn a proof.
const (
	unsent int32 = iota
	withdrawn
	sent
	receiving
)

// attempt is one copy of a request, bound for one server.
type attempt struct {
	server *server
	began  time.Time
	cancel context.CancelFunc
	state  atomic.Int32

	// Set before the attempt is reported as finished.
	link *link
	resp *http.Response
	err  error
}

func (a *attempt) wasSent() bool { return a.state.Load() >= sent }

// withdraw reports whether the attempt has not been sent, and if so makes sure that it never is.
func (a *attempt) withdraw() bool {
	a.state.CompareAndSwap(unsent, withdrawn)
	return !a.wasSent()
}

func (a *attempt) outcome() Outcome {
	if a.err != nil {
		return Failed
	}
	return classifyCode(a.resp.StatusCode)
}

// send carries out the attempt. Unless it opens a watch it reads the whole answer, so that a server
// which dies halfway is passed over like any other.
func (r *race) send(ctx context.Context, a *attempt) (err error) {
	if a.link, err = a.server.acquire(ctx); err != nil {
		return fmt.Errorf("connect to %s: %w", a.server.addr, err)
	}
	if !a.state.CompareAndSwap(unsent, sent) {
		a.link.Release()
		return context.Canceled
	}
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		if a.link.awaitSilence(waiting) {
			select {
			case r.silenced <- a:
			case <-waiting.Done():
			}
		}
	}()

	req := r.req.Clone(ctx)
	if len(r.body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(r.body))
	}
	resp, err := a.link.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("ask %s: %w", a.server.addr, err)
	}
	a.state.Store(receiving)
	if !r.opensWatch(resp) {
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if err != nil {
			return fmt.Errorf("read from %s: %w", a.server.addr, err)
		}
		resp.Body = io.NopCloser(bytes.NewReader(body))
	}
	a.resp = resp
	return nil
}

func (r *race) opensWatch(resp *http.Response) bool {
	return resp.StatusCode == http.StatusOK && r.req.URL.Query().Get("watch") == "true"
}

// stream hands over a watch, which ends when its link goes silent or the pool leaves its server.
func (r *race) stream(a *attempt) {
	ctx, stop := context.WithCancel(r.req.Context())
	context.AfterFunc(ctx, a.cancel)
	if pinged := a.resp.ProtoMajor == 2; pinged {
		go func() {
			defer stop()
			a.link.awaitSilence(ctx)
		}()
	}
	p := r.pool
	go func() {
		defer stop()
		p.awaitLeaving(ctx, a.server)
	}()
	a.resp.Body = watchBody{a.resp.Body, stop}
}

// watchBody ends with io.EOF however the stream broke. client-go reports any other error as a bad
// event, which would cost a list where the watch could simply resume.
type watchBody struct {
	body io.ReadCloser
	stop context.CancelFunc
}

func (w watchBody) Read(b []byte) (int, error) {
	n, err := w.body.Read(b)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

func (w watchBody) Close() error {
	w.stop()
	return w.body.Close()
}
