package kube

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/picket-dev/picket/agent/internal/clock"
)

const (
	minPause        = 100 * time.Millisecond
	maxPause        = time.Second
	maxRefusedPause = 15 * time.Second
	// relistAfter is the outage after which a resourceVersion is no longer trusted: if etcd was
	// restored meanwhile, a watch from it would be accepted and stay silent.
	relistAfter = 10 * time.Second
	pageSize    = 250
)

// Handler receives a mirror's changes, one call at a time, and owns the objects. Any field may be nil.
type Handler[T any] struct {
	// Replace gives the whole set: first of all, and again whenever changes may have been missed.
	Replace func([]*T)
	// Update gives an object that was added or changed.
	Update func(*T)
	// Delete gives the last state of an object that is gone, or no longer selected.
	Delete func(*T)
	// Trim is for large sets. With it the set is listed in pages, and each object is cut
	// down to what Replace needs before the next page is read.
	Trim func(*T)
}

// Mirror reports the objects that opts selects, and every change to them, until ctx ends. It
// outlasts any error, resumes within about a second of an outage's end, and follows the client from
// one apiserver to another.
func (r Resource[T]) Mirror(ctx context.Context, opts metav1.ListOptions, h Handler[T]) {
	m := mirror[T]{Resource: r, Handler: h, selector: metav1.ListOptions{LabelSelector: opts.LabelSelector, FieldSelector: opts.FieldSelector}}
	pause, last := minPause, OK
	for {
		began := time.Now()
		err := m.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		outcome := Classify(err)
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
			m.version, outcome = "", OK
		}
		if outcome != last && outcome != OK {
			r.client.log.Warn("cannot watch; will keep trying", "resource", r.plural, "outcome", outcome.String(), "err", err)
		}
		last = outcome
		switch {
		case outcome == Refused || outcome == NotFound:
			pause = min(max(2*pause, maxPause), maxRefusedPause)
		case outcome == OK && time.Since(began) > maxPause:
			pause = minPause
		default:
			pause = min(2*pause, maxPause)
		}
		if !clock.Sleep(ctx, pause/2+rand.N(pause/2)) {
			return
		}
	}
}

type mirror[T any] struct {
	Resource[T]
	Handler[T]
	selector metav1.ListOptions
	version  string    // where the next watch starts; empty if a list must come first
	current  time.Time // when the mirror was last in touch
}

// follow lists if it must, then reports changes until one watch ends.
func (m *mirror[T]) follow(ctx context.Context) error {
	if m.version == "" {
		items, version, err := m.listAll(ctx)
		if err != nil {
			return err
		}
		if m.Replace != nil {
			m.Replace(items)
		}
		m.version, m.current = version, time.Now()
	}
	opts := m.selector
	opts.Watch, opts.AllowWatchBookmarks, opts.ResourceVersion = true, true, m.version
	opts.TimeoutSeconds = new(300 + rand.Int64N(300))
	// The deadline is for HTTP/1.1, which has no pings to show that a watch has died.
	ctx, cancel := context.WithTimeout(ctx, time.Duration(*opts.TimeoutSeconds+10)*time.Second)
	defer cancel()
	w, err := m.request(http.MethodGet).VersionedParams(&opts, m.params).Watch(ctx)
	if err != nil {
		return err
	}
	defer w.Stop()
	if time.Since(m.current) > relistAfter {
		m.version = ""
		return nil
	}
	defer func() { m.current = time.Now() }()
	for event := range w.ResultChan() {
		if err := m.apply(event); err != nil {
			m.version = ""
			return err
		}
	}
	return nil
}

// listAll returns the set as of one resourceVersion, which all pages share.
func (m *mirror[T]) listAll(ctx context.Context) (all []*T, version string, err error) {
	opts := m.selector
	if m.Trim != nil {
		opts.Limit = pageSize
	}
	for {
		items, meta, err := m.list(ctx, opts)
		if err != nil {
			return nil, "", err
		}
		if m.Trim != nil {
			Each(m.Trim)(items)
		}
		if all, opts.Continue = append(all, items...), meta.GetContinue(); opts.Continue == "" {
			return all, meta.GetResourceVersion(), nil
		}
	}
}

func (m *mirror[T]) apply(event watch.Event) error {
	if event.Type == watch.Error {
		return apierrors.FromObject(event.Object)
	}
	item, isItem := any(event.Object).(*T)
	meta, hasMeta := event.Object.(metav1.Object)
	if !isItem || !hasMeta {
		return fmt.Errorf("a watch of %s sent a %T", m.plural, event.Object)
	}
	m.version = meta.GetResourceVersion()
	switch {
	case event.Type == watch.Deleted && m.Handler.Delete != nil:
		m.Handler.Delete(item)
	case (event.Type == watch.Added || event.Type == watch.Modified) && m.Handler.Update != nil:
		m.Handler.Update(item)
	}
	return nil
}

// MirrorOne follows one object by name until ctx ends. It calls set with nil
// when the object does not exist.
func MirrorOne[T any](ctx context.Context, r Resource[T], name string, set func(*T)) {
	selector := fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	r.Mirror(ctx, metav1.ListOptions{FieldSelector: selector}, Handler[T]{
		Replace: func(all []*T) {
			if len(all) == 0 {
				all = append(all, nil)
			}
			set(all[0])
		},
		Update: set,
		Delete: func(*T) { set(nil) },
	})
}

// Each turns a Handler's Update into a function of the whole set.
func Each[T any](update func(*T)) func([]*T) {
	return func(all []*T) {
		for _, object := range all {
			update(object)
		}
	}
}

// ListTrimmed reads every object in pages, and has trim cut each down before the next
// page is read. So a large set takes little memory, and few of the API's seats.
func (r Resource[T]) ListTrimmed(ctx context.Context, trim func(*T)) ([]*T, error) {
	m := mirror[T]{Resource: r, Handler: Handler[T]{Trim: trim}}
	all, _, err := m.listAll(ctx)
	return all, err
}
