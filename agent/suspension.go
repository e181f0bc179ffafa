package agent

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	suspensions "github.com/picket-dev/picket/agent/internal/api/suspension"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

// suspension is what `picket disarm` has asked of this node. The zero value is
// that the agent does not know yet.
type suspension struct {
	known, asked bool
	// until is by the wall clock, which is safe: it decides only when the node may arm.
	until  time.Time
	detail string
}

// suspensionsPatience is how long the first read may take before the agent asks why.
const suspensionsPatience = 2 * time.Second

func (n *node) watchSuspensions(ctx context.Context) {
	unread, read := context.WithCancel(ctx)
	defer read()
	go n.doWithoutSuspensions(unread)
	kube.MirrorOne(ctx, n.client.ConfigMaps(n.opts.Namespace), suspensions.ConfigMap, func(object *corev1.ConfigMap) {
		read()
		s := readSuspension(object, core.NodeName(n.opts.Node))
		n.tell(ctx, func(core.Instant) { n.suspension = s })
	})
}

// doWithoutSuspensions lets the node arm under the manifest of release 0.1.0, which gives
// no right to read them. An API that refuses the node's Lease too says nothing about that.
func (n *node) doWithoutSuspensions(ctx context.Context) {
	one := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, suspensions.ConfigMap).String()}
	for clock.Sleep(ctx, suspensionsPatience) {
		_, err := n.client.ConfigMaps(n.opts.Namespace).List(ctx, one)
		if !apierrors.IsForbidden(err) {
			continue
		}
		done := make(chan bool, 1)
		n.tell(ctx, func(core.Instant) {
			if !n.suspension.known && n.view.api == kube.OK {
				n.suspension.known = true
				n.log.Warn("picket disarm has no effect on this node until the manifest is upgraded", "error", err)
			}
			done <- n.suspension.known
		})
		select {
		case known := <-done:
			if known {
				return
			}
		case <-ctx.Done():
		}
	}
}

// readSuspension takes what it cannot read for a request to disarm, which it most likely was.
func readSuspension(object *corev1.ConfigMap, node core.NodeName) suspension {
	all, err := suspensions.Read(object)
	if err != nil {
		return suspension{known: true, asked: true, detail: err.Error()}
	}
	own, found := all.Of(node)
	return suspension{known: true, asked: found, until: own.Until, detail: suspensions.Describe(own)}
}

// over combines the suspension with the agent's own reason not to be armed. A fault
// prevails, so that it is seen, unless it is one that would leave an armed node armed.
// Until the agent knows, it stays as the previous agent left it.
func (s suspension) over(now time.Time, state core.State, fault core.Reason, detail string) (core.Reason, string) {
	mild := fault == core.ReasonStarting || fault == core.ReasonFenceUnavailable
	switch {
	case fault == "" && !s.known:
		return core.ReasonStarting, "it has not read the ConfigMap " + suspensions.ConfigMap + " yet"
	case s.asked && (s.until.IsZero() || now.Before(s.until)) && (fault == "" || mild && state != core.Disarmed):
		return core.ReasonSuspended, s.detail
	}
	return fault, detail
}

// standDown is the reason why the node should not be armed, if there is one.
func (n *node) standDown(now core.Instant) (core.Reason, string) {
	state := core.Disarmed
	if r := n.report.Load(); r != nil {
		state = r.State
	}
	fault, detail := n.unfit(now)
	return n.suspension.over(time.Now(), state, fault, detail)
}
