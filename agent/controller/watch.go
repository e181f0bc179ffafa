package controller

import (
	"cmp"
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

const requestTimeout = 10 * time.Second

// feed gives the core news, and has the cases gone through again.
func (r *replica) feed(news func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	news()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// probe proves API access with a read that no cache can serve. A silent watch
// proves nothing, and a failed probe moves the watches to another apiserver.
func (r *replica) probe(ctx context.Context) {
	for ok := true; ok; ok = clock.Sleep(ctx, core.ProbeInterval) {
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		_, err := r.client.Namespaces().Get(request, r.opts.Namespace)
		cancel()
		if err == nil {
			r.feed(func() { r.core.Contact(clock.Now()) })
			r.metrics.contact.SetToCurrentTime()
		}
	}
}

func (r *replica) watchLeases(ctx context.Context) {
	drop := func(node core.NodeName) {
		delete(r.leases, node)
		r.core.DeleteLease(node)
		r.metrics.census.dropLease(node)
	}
	set := func(object *coordinationv1.Lease) {
		lease, ok := r.decode(object)
		if !ok {
			drop(core.NodeName(object.Name))
			return
		}
		r.leases[lease.Node] = lease.Record
		r.core.SetLease(clock.Now(), lease)
		r.metrics.census.setLease(clock.Now(), &lease.Record)
	}
	r.client.Leases(r.opts.Namespace).Mirror(ctx, metav1.ListOptions{LabelSelector: codec.StateLabel}, kube.Handler[coordinationv1.Lease]{
		Trim: func(object *coordinationv1.Lease) { object.ManagedFields = nil },
		Replace: func(all []*coordinationv1.Lease) {
			r.feed(func() {
				before := r.leases
				r.leases = make(map[core.NodeName]core.Record, len(all))
				kube.Each(set)(all)
				for node := range before {
					if _, still := r.leases[node]; !still {
						drop(node)
					}
				}
			})
		},
		Update: func(object *coordinationv1.Lease) { r.feed(func() { set(object) }) },
		Delete: func(object *coordinationv1.Lease) { r.feed(func() { drop(core.NodeName(object.Name)) }) },
	})
}

func (r *replica) decode(object *coordinationv1.Lease) (core.Lease, bool) {
	lease, err := codec.DecodeLease(object)
	if err != nil {
		r.metrics.rejected.Count(telemetry.InputLease, err)
		r.log.Warn("Ignored a Lease", "lease", object.Name, "error", err)
	}
	return lease, err == nil
}

// watchNodes follows picket's marks, which another replica may have made, and the taints
// that evict pods. It keeps nothing else of a Node.
func (r *replica) watchNodes(ctx context.Context) {
	marked := map[core.NodeName]bool{}
	set := func(node core.NodeName, m core.Marks) {
		r.core.SetMarks(node, m)
		if marked[node] = m != (core.Marks{}); !marked[node] {
			delete(marked, node)
		}
	}
	update := func(node *corev1.Node) {
		set(core.NodeName(node.Name), marks.Read(node))
		r.evictions.setNode(core.NodeName(node.Name), node.Spec.Taints)
		r.metrics.census.setNode(clock.Now(), node)
	}
	r.client.Nodes().Mirror(ctx, metav1.ListOptions{}, kube.Handler[corev1.Node]{
		Trim: func(node *corev1.Node) {
			node.ManagedFields, node.Status.Images, node.Status.VolumesInUse, node.Status.VolumesAttached = nil, nil, nil, nil
		},
		Replace: func(all []*corev1.Node) {
			r.feed(func() {
				for node := range marked {
					set(node, core.Marks{})
				}
				r.metrics.census.keepNodes(all)
				kube.Each(update)(all)
			})
		},
		Update: func(node *corev1.Node) { r.feed(func() { update(node) }) },
		Delete: func(node *corev1.Node) {
			r.evictions.setNode(core.NodeName(node.Name), nil)
			r.metrics.census.dropNode(core.NodeName(node.Name))
			r.feed(func() { set(core.NodeName(node.Name), core.Marks{}) })
		},
	})
}

// provideKey fills the gossip Secret whenever it is empty. The write is
// conditional, so of several replicas one wins, and a key is never replaced.
func (r *replica) provideKey(ctx context.Context) {
	name := cmp.Or(r.opts.GossipSecret, gossipkey.SecretName)
	secrets := r.client.Secrets(r.opts.Namespace)
	kube.MirrorOne(ctx, secrets, name, func(secret *corev1.Secret) {
		if secret == nil || len(secret.Data[gossipkey.SecretKey]) > 0 {
			return
		}
		if delete(secret.Data, gossipkey.SecretKey); len(secret.Data) > 0 {
			r.log.Error("The gossip Secret holds other entries, but no keys", "secret", name, "missing", gossipkey.SecretKey)
			return
		}
		secret.Data = map[string][]byte{gossipkey.SecretKey: gossipkey.New()}
		for ok := true; ok; ok = clock.Sleep(ctx, time.Second) {
			switch _, err := secrets.Update(ctx, secret); kube.Classify(err) {
			case kube.OK:
				r.log.Info("Made the gossip key", "secret", name)
				return
			case kube.Conflict, kube.NotFound:
				return
			default:
				r.log.Error("Cannot store a gossip key", "secret", name, "error", err)
			}
		}
	})
}
