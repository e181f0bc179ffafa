package requests

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
	"github.com/picket-dev/picket/agent/internal/addon/requests/etcd"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// syncTimeout is how long a reboot waits for the disks, which may be what is wrong with the node.
	syncTimeout = 10 * time.Second
	// verdictLife bounds the age of the verdict on which a control-plane node reboots.
	verdictLife = 30 * time.Second
	// lastWords is the time that the Event gets to leave the node.
	lastWords = time.Second
)

var errUnconfirmed = fmt.Errorf("no controller has confirmed the order within %v", verdictLife)

// reboot resets a fenced node through the kernel, as its init may be what is stuck, or
// returns why not. The order names this boot, so it cannot be carried out twice.
func (n *inAgent) reboot(ctx context.Context, uid types.UID, order disruption.Slot) error {
	switch policy, situation := n.known(); {
	case !policy.AllowReboot:
		return errors.New("this node's config does not set requests.allowReboot")
	case !situation.Fenced:
		return errors.New("the node is not fenced")
	case !mayBoot():
		return errors.New("the agent lacks CAP_SYS_BOOT")
	case order.Verdicts == 0 && etcd.Examine(ctx, policy.Etcd, n.HostRoot).Health == core.EtcdVoting:
		return errors.New("the node runs a member of etcd and has no control-plane label, so nobody has checked the quorum")
	}
	syncDisks(ctx)
	began := clock.Now()
	if err := n.awaitConfirmation(ctx, uid, began); err != nil {
		return err
	}

	const message = "Rebooting this node on request"
	n.Log.Warn(message, "event", "Rebooting")
	n.Events.Record(events.Event{Node: n.Node, NodeUID: core.NodeUID(uid), Warning: true, Reason: "Rebooting", Message: message})
	if !clock.Sleep(ctx, lastWords) || clock.Now().Since(began) > verdictLife {
		return errUnconfirmed
	}
	return fmt.Errorf("reboot: %w", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
}

// awaitConfirmation returns nil once the order rests on a verdict from after began.
func (n *inAgent) awaitConfirmation(ctx context.Context, uid types.UID, began core.Instant) error {
	var first disruption.Slot
	for ok := true; ok && clock.Now().Since(began) < verdictLife-2*lastWords; ok = clock.Sleep(ctx, orderRetry) {
		_, order, err := n.readOrders(ctx, uid)
		switch {
		case err != nil:
			return err
		case !order.Reboot:
			return errors.New("the order is withdrawn")
		case !first.Reboot:
			first = order
		}
		if order.Confirms(first) {
			return nil
		}
	}
	return errUnconfirmed
}

func mayBoot() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective&(1<<unix.CAP_SYS_BOOT) != 0
}

func syncDisks(ctx context.Context) {
	synced := make(chan struct{})
	go func() {
		unix.Sync()
		close(synced)
	}()
	select {
	case <-synced:
	case <-time.After(syncTimeout):
	case <-ctx.Done():
	}
}
