package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

// downstream is one link. Its run goroutine owns the fields below state.
type downstream struct {
	*server
	name string
	kind Kind
	// nodes is set for a partition, and source and stop for a worker.
	nodes       labels.Selector
	source      source
	stop        context.CancelFunc
	credentials credentials
	// state is nil until the first attempt has ended.
	state    atomic.Pointer[state]
	sweeping atomic.Bool

	remote     *kube.Client
	kubeconfig []byte
	// checked is when the credentials were last read.
	checked core.Instant
	// lease is the last version known, since learnt. It is nil when it has to be read.
	lease  *coordinationv1.Lease
	learnt core.Instant
}

// state is how a link's last attempt left it.
type state struct {
	// committed is when the last acknowledged renewal was sent.
	committed          core.Instant
	confirmed, waiting int
	// cluster is the Lease's UID, which is the same for two links to one cluster.
	cluster types.UID
	err     error
}

func (d *downstream) current() state {
	if s := d.state.Load(); s != nil {
		return *s
	}
	return state{err: errors.New("it has not been tried yet")}
}

// up reports whether a write has committed within the term.
func (d *downstream) up(now core.Instant) bool {
	committed := d.current().committed
	return committed != 0 && now.Since(committed) < d.config.Timing.Term
}

func (d *downstream) run(ctx context.Context) {
	interval := d.config.Timing.Interval()
	for ctx.Err() == nil {
		began, last := clock.Now(), d.current()
		next, err := d.renew(ctx)
		// Replicas take turns at the Lease, so each mostly finds it changed.
		for try := 0; try < 3 && kube.Classify(err) == kube.Conflict; try++ {
			next, err = d.renew(ctx)
		}
		d.metrics.renewals.WithLabelValues(d.name, string(d.kind), kube.Classify(err).String()).Inc()
		pause := interval - clock.Now().Since(began) - rand.N(interval/10)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			if d.state.Load() == nil || last.err == nil {
				d.log.Warn("Cannot renew the link; will keep trying", "link", d.name, "kind", d.kind, "error", err)
			}
			next, pause = last, min(interval, time.Second)
			next.err = err
		case last.err != nil:
			d.log.Info("Renewed the link", "link", d.name, "kind", d.kind)
		}
		d.state.Store(&next)
		if err == nil && d.kind == KindWorker && d.sweeping.CompareAndSwap(false, true) {
			go d.sweep(ctx, d.remote)
		}
		clock.Sleep(ctx, pause)
	}
}

// renew makes one conditional write, in the order of rule 1.
func (d *downstream) renew(ctx context.Context) (s state, err error) {
	if d.current().err != nil || clock.Now().Since(d.checked) >= d.config.Timing.Term {
		// The credentials may have been replaced. If they cannot be read, the old may still do.
		if err := d.reconnect(ctx); d.remote == nil {
			return s, err
		}
	}
	if d.lease == nil {
		if err := d.learn(ctx); err != nil {
			return s, err
		}
	}
	lease, t := d.lease, d.config.Timing
	d.lease = nil
	// A record that is merely spoilt is replaced, and confirms nothing.
	last, err := protocol.Decode(lease.Annotations)
	if errors.Is(err, protocol.ErrNewer) {
		return s, err
	}
	next := protocol.Record{Upstream: "scheduler", Serial: last.Serial + 1, Timing: t}
	if d.kind == KindWorker {
		snapshot, err := d.manager.snapshotAfter(ctx, d.learnt)
		if err != nil {
			return s, err
		}
		next.Upstream = d.config.MultiKueue.Origin
		next.Confirmed, s.waiting = snapshot.Confirm(d.name, last, t)
	}
	if last.Serial != 0 && last.Upstream != next.Upstream {
		return s, fmt.Errorf("its Lease belongs to the upstream %q; if that is gone, remove the annotation %s", last.Upstream, protocol.Annotation)
	}
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, protocol.Annotation, next.Encode())
	// The spec is for people. Nothing decides by it.
	lease.Spec.HolderIdentity, lease.Spec.RenewTime = &next.Upstream, new(metav1.NowMicro())
	lease.Spec.LeaseDurationSeconds = new(int32(t.Term / time.Second))

	ctx, cancel := d.request(ctx)
	defer cancel()
	s.committed, s.confirmed, s.cluster = clock.Now(), len(next.Confirmed), lease.UID
	if d.lease, err = d.remote.Leases(d.namespace).Update(ctx, lease); err != nil {
		return s, fmt.Errorf("write its Lease: %w", err)
	}
	d.learnt = clock.Now()
	return s, nil
}

// learn reads the Lease, and makes it if there is none.
func (d *downstream) learn(ctx context.Context) (err error) {
	ctx, cancel := d.request(ctx)
	defer cancel()
	leases, name := d.remote.Leases(d.namespace), protocol.WorkerLease
	if d.kind == KindPartition {
		name = protocol.PartitionLease
	}
	if d.lease, err = leases.Get(ctx, name); kube.Classify(err) == kube.NotFound {
		d.lease, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	if err != nil {
		return fmt.Errorf("get its Lease %s/%s: %w", d.namespace, name, err)
	}
	d.learnt = clock.Now()
	return nil
}

func (d *downstream) reconnect(ctx context.Context) error {
	ctx, cancel := d.request(ctx)
	defer cancel()
	d.checked = clock.Now()
	kubeconfig, options, err := d.credentials(ctx)
	if unchanged := d.remote != nil && bytes.Equal(kubeconfig, d.kubeconfig); err != nil || unchanged {
		return err
	}
	remote, err := d.connect(options)
	if err == nil {
		d.remote, d.kubeconfig, d.lease = remote, kubeconfig, nil
	}
	return err
}

// request bounds one small request, so that a lost one leaves time for others within the term.
func (s *server) request(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, max(2*s.config.Timing.Interval(), time.Second))
}

// credentials reads a downstream's kubeconfig, and says how to connect with it.
type credentials func(context.Context) (kubeconfig []byte, _ kube.Options, _ error)

func fromFile(path string) credentials {
	return func(context.Context) ([]byte, kube.Options, error) {
		data, err := os.ReadFile(path)
		return data, kube.Options{Kubeconfig: path}, err
	}
}

// source is where a MultiKueueCluster says that its kubeconfig is.
type source struct{ kind, location string }

func (m *manager) credentials(from source) credentials {
	if from.kind == "Path" {
		return fromFile(from.location)
	}
	return func(ctx context.Context) ([]byte, kube.Options, error) {
		if from.location == "" {
			return nil, kube.Options{}, errors.New("its MultiKueueCluster names no kubeconfig; picket cannot use a ClusterProfile")
		}
		namespace := m.config.MultiKueue.Namespace
		secret, err := m.client.Secrets(namespace).Get(ctx, from.location)
		if err != nil {
			return nil, kube.Options{}, fmt.Errorf("read its kubeconfig: %w", err)
		}
		cfg, err := selfContained(secret.Data["kubeconfig"])
		if err != nil {
			err = fmt.Errorf("key kubeconfig of Secret %s/%s: %w", namespace, from.location, err)
		}
		return secret.Data["kubeconfig"], kube.Options{Config: cfg}, err
	}
}

// selfContained refuses, as Kueue does, a kubeconfig that would run a program or
// read a file here: whoever writes the Secret must not get this pod's token by it.
func selfContained(kubeconfig []byte) (*rest.Config, error) {
	raw, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	for name, user := range raw.AuthInfos {
		if user.Exec != nil || user.AuthProvider != nil || user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "" {
			return nil, fmt.Errorf("user %q names a program or a file; put the token or certificate in the kubeconfig itself", name)
		}
	}
	for name, cluster := range raw.Clusters {
		if cluster.CertificateAuthority != "" {
			return nil, fmt.Errorf("cluster %q names a file; use certificate-authority-data", name)
		}
	}
	return clientcmd.NewDefaultClientConfig(*raw, &clientcmd.ConfigOverrides{}).ClientConfig()
}
