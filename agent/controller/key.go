package controller

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
)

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
