package kube

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// answerTimeout bounds a call that has no earlier deadline. It is the apiserver's own limit.
	answerTimeout = time.Minute
	// revisitEvery is how often servers that failed are asked again while another keeps a call waiting.
	revisitEvery = 700 * time.Millisecond
)

// race is one request on its way to as many servers as it takes. Only run's goroutine changes it.
type race struct {
	pool *pool
	req  *http.Request
	body []byte

	finished, silenced chan *attempt
	over               chan struct{}

	untried []*server
	pending []*attempt
	failed  []*attempt // the latest failure of each server that has not been asked again
	failure *attempt   // the most telling one
	denial  *attempt   // a 4xx, held back in case another copy succeeds
	doubt   bool       // a copy was sent and failed, so it may have committed
}

// RoundTrip sends req to the preferred server, and to the others if that one fails or keeps silent.
func (p *pool) RoundTrip(req *http.Request) (*http.Response, error) {
	r := &race{pool: p, req: req, finished: make(chan *attempt), silenced: make(chan *attempt), over: make(chan struct{})}
	if req.Body != nil {
		var err error
		r.body, err = io.ReadAll(req.Body)
		_ = req.Body.Close()
		if err != nil {
			return nil, fmt.Errorf("read request body: %w", err)
		}
	}
	order, patience := p.plan()
	only, pinned := req.Context().Value(pinKey{}).(*server)
	if pinned {
		order = []*server{only}
	}
	r.untried = order
	began := time.Now()
	a, err := r.run(patience)
	close(r.over)
	for _, loser := range r.pending {
		r.doubt = !loser.withdraw() || r.doubt
		loser.cancel()
	}
	switch {
	case err != nil:
		return nil, err
	case a.webhookFailed && r.doubt && !r.reads():
		return nil, fmt.Errorf("%s could not call an admission webhook, but another copy of the write may have committed", a.server.addr)
	case a.outcome() == Failed, pinned:
		return a.resp, a.err
	}
	p.pulse.pinged.Store(a.resp.ProtoMajor == 2)
	// A move restarts every watch. Where all servers are slow, chance picks the winner, and to
	// follow it would add load to an API that has too much.
	took := time.Since(a.began)
	p.record(order[0], a.server, a.outcome(), took, !r.awaits(order[0]) || time.Since(began) > 2*took)
	if a.outcome() == Refused && r.doubt && !r.reads() {
		return nil, fmt.Errorf("%s answered %s, but another copy of the write may have committed", a.server.addr, a.resp.Status)
	}
	if r.opensWatch(a.resp) {
		r.stream(a)
	}
	return a.resp, nil
}

// run returns the attempt whose result stands.
func (r *race) run(patience time.Duration) (*attempt, error) {
	ctx, cancel := context.WithTimeout(r.req.Context(), answerTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var linger <-chan time.Time
	impatient := time.NewTimer(patience)
	defer impatient.Stop()
	for r.launchNext(1); ; {
		select {
		case a := <-r.finished:
			if r.settles(a) {
				return a, nil
			}
			if r.denial != nil && linger == nil {
				linger = time.After(patience)
			}
			if r.denial != nil && r.withdrawAll() {
				return r.denial, nil
			}
			if len(r.pending) == 0 {
				return r.failure, nil
			}
		case a := <-r.silenced:
			if r.denial == nil {
				r.launch(a.server)
				r.launchNext(len(r.untried))
			}
		case <-impatient.C:
			impatient.Reset(revisitEvery)
			switch {
			case r.denial != nil, slices.ContainsFunc(r.pending, func(a *attempt) bool { return a.state.Load() == receiving && !a.link.silent() }):
				// An answer is here, or is arriving.
			case len(r.untried) > 0:
				r.launchNext(len(r.untried))
			case r.failure != nil && r.failure.err == nil && !slices.ContainsFunc(r.pending, (*attempt).wasSent):
				return r.failure, nil // every server that can be reached has answered 5xx
			default:
				r.revisit()
			}
		case <-linger:
			return r.denial, nil
		case <-ctx.Done():
			if r.denial != nil {
				return r.denial, nil
			}
			if r.failure != nil && r.failure.webhookFailed {
				return r.failure, nil
			}
			if r.failure != nil && r.failure.err != nil {
				return nil, fmt.Errorf("no apiserver answered: %w (%w)", ctx.Err(), r.failure.err)
			}
			return nil, fmt.Errorf("no apiserver answered: %w", ctx.Err())
		}
	}
}

// settles takes in a finished attempt, and reports whether no other could improve on it.
func (r *race) settles(a *attempt) bool {
	r.pending = slices.DeleteFunc(r.pending, func(b *attempt) bool { return a == b })
	switch outcome := a.outcome(); {
	case outcome == OK, outcome == NotFound && r.reads():
		return true
	case outcome == Failed:
		r.doubt = r.doubt || (a.wasSent() && !a.webhookFailed)
		r.failed = append(r.failed, a)
		if r.failure == nil || a.err == nil {
			r.failure = a
		}
		if r.denial == nil {
			r.launchNext(1)
		}
	case r.denial == nil || r.denial.outcome() == Refused:
		r.denial = a
	}
	return false
}

// withdrawAll stops the copies that have not left, and reports whether that was all of them.
func (r *race) withdrawAll() bool {
	all := true
	for _, a := range r.pending {
		all = a.withdraw() && all
	}
	return all
}

// revisit keeps a server that hangs from hiding the return of one that was down. A write is not
// repeated to a server that has had it.
func (r *race) revisit() {
	for _, a := range r.failed {
		if !r.awaits(a.server) && (r.reads() || !a.wasSent()) {
			r.launch(a.server)
		}
	}
	r.failed = nil
}

func (r *race) awaits(s *server) bool {
	return slices.ContainsFunc(r.pending, func(a *attempt) bool { return a.server == s })
}

func (r *race) reads() bool { return r.req.Method == http.MethodGet }

func (r *race) launchNext(n int) {
	for ; n > 0 && len(r.untried) > 0; n-- {
		r.launch(r.untried[0])
		r.untried = r.untried[1:]
	}
}

func (r *race) launch(s *server) {
	ctx, cancel := context.WithCancel(r.req.Context())
	a := &attempt{server: s, began: time.Now(), cancel: cancel}
	r.pending = append(r.pending, a)
	go func() {
		if a.err = r.send(ctx, a); a.err != nil || !r.opensWatch(a.resp) {
			cancel()
		}
		select {
		case r.finished <- a:
		case <-r.over:
			if a.err == nil {
				_ = a.resp.Body.Close()
			}
		}
	}()
}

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
	// webhookFailed means that this copy did not commit. The race still counts it as Failed, and
	// goes on, because another apiserver may reach the webhook.
	webhookFailed bool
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
		a.webhookFailed = resp.StatusCode != http.StatusOK && blamesWebhook(resp.StatusCode, string(body))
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
