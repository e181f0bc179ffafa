// Package rotation replaces the gossip key with no agent ever unable to hear
// another: it adds the new key, promotes it, and drops the old, and takes each step
// only when every node's Lease shows the one before.
package rotation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/table"
)

const (
	// targetAnnotation is on the Secret during a rotation, with the new key's
	// fingerprint. It changes with the keys, so any later run can carry on.
	targetAnnotation = "picket.dev/rotating-to"
	poll             = 500 * time.Millisecond
)

// Options says which Secret to rotate.
type Options struct {
	Namespace, Secret string
	// Skip names nodes that are not waited for.
	Skip []string
	// WaitOnly changes nothing, and waits until every node has the Secret's keys.
	WaitOnly bool
	// Progress is told of each step.
	Progress func(string)
}

// Result is the key that every node now encrypts with.
type Result struct {
	Version int    `json:"version"`
	KeyID   string `json:"keyID"`
	Keys    int    `json:"keys"`
	Nodes   int    `json:"nodes"`
}

// Print writes the result for people.
func (r Result) Print(w io.Writer) error {
	var page table.Page
	page.Line("%d nodes encrypt with the key %s. Keys that they accept: %d.", r.Nodes, r.KeyID, r.Keys)
	return page.Print(w)
}

// Run rotates the key, or finishes a rotation that was interrupted.
func Run(ctx context.Context, client *kube.Client, opts Options) (Result, error) {
	secrets := client.Secrets(opts.Namespace)
	secret, err := secrets.Get(ctx, opts.Secret)
	if err != nil {
		return Result{}, fmt.Errorf("read the Secret %s/%s (--gossip-secret names another): %w", opts.Namespace, opts.Secret, err)
	}
	for done := opts.WaitOnly; ; {
		keys, err := gossipkey.Parse(secret.Data[gossipkey.SecretKey])
		if err != nil {
			return Result{}, fmt.Errorf("the Secret %s: %w", opts.Secret, err)
		}
		nodes, err := await(ctx, client, opts, keys)
		if err != nil || done {
			return Result{Version: 1, KeyID: gossipkey.ID(keys), Keys: len(keys), Nodes: nodes}, err
		}
		var step string
		step, done = advance(secret, keys)
		// The write is conditional, so it follows the very list that the nodes were seen to have.
		if secret, err = secrets.Update(ctx, secret); err != nil {
			return Result{}, fmt.Errorf("write the Secret %s; run this again to carry on: %w", opts.Secret, err)
		}
		opts.Progress(step)
	}
}

// advance takes the Secret one step further.
func advance(secret *corev1.Secret, keys [][]byte) (step string, last bool) {
	target := secret.Annotations[targetAnnotation]
	switch i := slices.IndexFunc(keys, func(key []byte) bool { return gossipkey.ID([][]byte{key}) == target }); {
	case i < 0:
		fresh := gossipkey.New()
		parsed, _ := gossipkey.Parse(fresh) // It is well formed.
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, targetAnnotation, gossipkey.ID(parsed))
		keys, step = append(keys, parsed...), "Added the key "+gossipkey.ID(parsed)+"."
	case i > 0:
		keys, step = slices.Concat(keys[i:i+1], keys[:i], keys[i+1:]), "Made "+target+" the key that encrypts."
	default:
		delete(secret.Annotations, targetAnnotation)
		keys, step, last = keys[:1], "Dropped every other key.", true
	}
	secret.Data[gossipkey.SecretKey] = gossipkey.Format(keys)
	return step, last
}

func await(ctx context.Context, client *kube.Client, opts Options, keys [][]byte) (nodes int, err error) {
	for ok := true; ok; ok = clock.Sleep(ctx, poll) {
		leases, listErr := client.Leases(opts.Namespace).List(ctx, metav1.ListOptions{LabelSelector: codec.StateLabel})
		if listErr != nil {
			if err == nil || ctx.Err() == nil {
				err = fmt.Errorf("list the Leases: %w", listErr)
			}
			if kube.Classify(listErr) == kube.Refused {
				return 0, err
			}
			continue
		}
		if nodes, err = laggards(leases, opts.Skip, gossipkey.RingID(keys)); err == nil {
			return nodes, nil
		}
	}
	return 0, fmt.Errorf("%w. Gossip is unharmed: run this again to carry on, with --skip for a node that is down", err)
}

// laggards objects to the nodes that do not show the ring, and counts those that do.
// An agent that was stopped reads the Secret when it starts.
func laggards(leases []*coordinationv1.Lease, skip []string, ring string) (nodes int, err error) {
	var late []string
	for _, object := range leases {
		switch lease, err := codec.DecodeLease(object); {
		case slices.Contains(skip, object.Name):
		case err != nil:
			late = append(late, object.Name+" (its Lease cannot be read)")
		case lease.KeyRing == ring:
			nodes++
		case lease.AgentLeft():
		default:
			late = append(late, object.Name)
		}
	}
	if len(late) > 0 {
		return nodes, errors.New(table.Plain("these nodes do not have the Secret's keys: " + strings.Join(late, ", ")))
	}
	if nodes == 0 {
		return 0, errors.New("no agent is running")
	}
	return nodes, nil
}
