package agent

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/attach"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	tieTimeout = 10 * time.Second
	tiePause   = 15 * time.Second
	// maxTieLookups bounds the requests of an agent that starts on a full node.
	maxTieLookups = 4
)

// ties knows which pods have a volume that only this node can use. A bound claim never
// changes its volume, so each pod is looked up once.
type ties struct {
	*process
	local map[types.UID]bool
	// asked has the pods that have been or are being looked up, with the means to give that up.
	asked map[types.UID]context.CancelFunc
	slots chan struct{}
}

// newTies starts from what the previous agent knew. A fence shuts down the disk of a pod
// that could move, so such a pod must not seem to for as long as a lookup takes.
func newTies(p *process, stored *core.Stored) *ties {
	t := &ties{process: p, local: map[types.UID]bool{}, asked: map[types.UID]context.CancelFunc{}, slots: make(chan struct{}, maxTieLookups)}
	if stored != nil {
		for _, pod := range stored.Pods {
			t.local[types.UID(pod.UID)] = pod.Tied
		}
	}
	return t
}

// follow looks up the pods that are new, and forgets those that are gone. It calls found in the loop.
func (t *ties) follow(ctx context.Context, all map[types.UID]*corev1.Pod, found func(*core.Agent)) {
	maps.DeleteFunc(t.local, func(uid types.UID, _ bool) bool { return all[uid] == nil })
	for uid, cancel := range t.asked {
		if all[uid] == nil {
			cancel()
			delete(t.asked, uid)
		}
	}
	for uid, pod := range all {
		if t.asked[uid] != nil || t.local[uid] || len(pods.LastingClaims(pod)) == 0 {
			continue
		}
		lookup, cancel := context.WithCancel(ctx)
		t.asked[uid] = cancel
		go func() {
			if t.await(lookup, pod) {
				t.tell(lookup, func(_ core.Instant, c *core.Agent) {
					t.local[uid] = true
					found(c)
				})
			}
		}()
	}
}

// await keeps trying until it knows whether one of the pod's volumes is local.
func (t *ties) await(ctx context.Context, pod *corev1.Pod) bool {
	for first := true; first || clock.Sleep(ctx, tiePause); first = false {
		local, err := t.lookUp(ctx, pod)
		if err == nil {
			return local
		}
		if first && ctx.Err() == nil {
			t.log.Warn("Cannot tell yet whether a pod's volumes can move; taking it that they can", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
		}
	}
	return false
}

func (t *ties) lookUp(ctx context.Context, pod *corev1.Pod) (bool, error) {
	t.slots <- struct{}{}
	defer func() { <-t.slots }()
	ctx, cancel := context.WithTimeout(ctx, tieTimeout)
	defer cancel()
	return attach.Ties(ctx, t.client, pod)
}
