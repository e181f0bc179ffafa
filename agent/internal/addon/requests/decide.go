package requests

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// disarmedPatience lets a request outlast the replacement of its node's agent.
const disarmedPatience = 30 * time.Second

// The reasons of conditions, beside those of the budget.
const (
	reasonFencing        = "Fencing"
	reasonRevoked        = "Revoked"
	reasonDisarmed       = "Disarmed"
	reasonDryRun         = "DryRun"
	reasonTimedOut       = "TimedOut"
	reasonNodeGone       = "NodeGone"
	reasonWrongNamespace = "WrongNamespace"
	reasonInvalid        = "Invalid"

	reasonNotAllowed = "NotAllowed"
	reasonScheduled  = "Scheduled"
	reasonRebooting  = "Rebooting"
	reasonRebooted   = "Rebooted"
)

func working(reason, message string) Outcome {
	return Outcome{metav1.ConditionUnknown, reason, message}
}
func failed(reason, message string) Outcome { return Outcome{metav1.ConditionFalse, reason, message} }

func waiting(v disruption.Verdict) Outcome { return working(string(v.Reason), "Waiting: "+v.Message) }

// situation is what fresh reads say about one request. Wall clocks decide only when it
// gives up or escalates, and nothing about a release.
type situation struct {
	request *Request
	// slot, node and lease are nil when there is none. A slot that is only reserved is none.
	slot   *disruption.Slot
	node   *corev1.Node
	lease  *core.Lease
	policy config.Requests
	now    time.Time
}

// obstacle returns what keeps the request from going on, for now or for good.
func (s situation) obstacle() (_ Outcome, found bool) {
	q := s.request
	rebootAfter, err := s.rebootAfter()
	switch {
	case s.node == nil:
		return failed(reasonNodeGone, fmt.Sprintf("There is no node %q", nodeOf(q))), true
	case s.slot != nil && s.slot.NodeUID != s.node.UID:
		return failed(reasonNodeGone, "The node has been replaced by another of its name"), true
	case s.lease != nil && s.disarmed() && s.lease.Reason == core.ReasonDryRun:
		return failed(reasonDryRun, "The node does not fence: dryRun is set"), true
	case s.done() && (s.lease == nil || !s.disarmed()):
		return Outcome{}, false
	case err != nil:
		return failed(reasonInvalid, err.Error()), true
	case timedOut(q):
		return failed(reasonTimedOut, "The health check has timed out, so the request is withdrawn"), true
	case s.disarmed():
		why := "The node has no readable Lease; is an agent running on it?"
		if s.lease != nil {
			why = "The node is disarmed: " + standing.Explain(s.lease.Reason, s.lease.Detail)
		}
		if since := q.Status.DisarmedSince; since != nil && s.now.Sub(since.Time) >= disarmedPatience {
			return failed(reasonDisarmed, why), true
		}
		return working(reasonDisarmed, why), true
	case s.slot != nil && s.now.Sub(s.slot.Since)-rebootAfter >= s.policy.Timeout:
		return failed(reasonTimedOut, fmt.Sprintf("The node was not revoked within %v, so the request is withdrawn: %s", s.policy.Timeout, s.holdUp())), true
	}
	return Outcome{}, false
}

func (s situation) disarmed() bool {
	return s.lease == nil || s.lease.State == core.Disarmed && !s.lease.Held
}

// rebootAfter is zero for a request that will not reboot.
func (s situation) rebootAfter() (time.Duration, error) {
	text := s.request.Spec.RebootAfter
	if text == "" {
		return 0, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("spec.rebootAfter is %.60q, and not a duration such as 5m", text)
	}
	if !s.policy.AllowReboot {
		return 0, nil
	}
	return d, nil
}

// revoked reports whether the API holds a revocation of what runs on the node now (rule 15).
func (s situation) revoked() bool {
	l := s.lease
	return l != nil && l.State == core.Revoked && l.NodeUID == core.NodeUID(s.node.UID) && l.BootID == core.BootID(s.node.Status.NodeInfo.BootID)
}

func (s situation) done() bool { return succeeded(s.request) || s.slot != nil && s.revoked() }

// progress is the outcome so far of a request that has its slot.
func (s situation) progress() Outcome {
	if s.done() {
		return Outcome{metav1.ConditionTrue, reasonRevoked, "The node's pods have stopped and its Lease is revoked. Delete this request to readmit it"}
	}
	return working(reasonFencing, "Admitted: "+s.holdUp())
}

func (s situation) holdUp() string {
	switch l := s.lease; {
	case l.Incomplete:
		return standing.Explain(core.ReasonFenceIncomplete, l.Detail)
	case l.State == core.Fenced || l.State == core.Revoked:
		return "the node has stopped its pods, and is waiting to be revoked"
	case marks.Read(s.node).Partitioned != "":
		return marks.Condition(s.node, marks.Partitioned).Message
	}
	return "the node has not yet stopped its pods"
}

// reboot says where the escalation stands, and whether only the budget is left to ask. The
// outcome is empty for a request that has none.
func (s situation) reboot() (_ Outcome, due bool) {
	q, boot := s.request, s.slot.Boot
	after, err := s.rebootAfter()
	nodeShowsOtherBoot := boot != core.BootID(s.node.Status.NodeInfo.BootID)
	leaseShowsOtherBoot := s.lease != nil && boot != s.lease.BootID
	switch {
	case meta.IsStatusConditionTrue(q.Status.Conditions, conditionRebooted),
		boot != "" && (nodeShowsOtherBoot || leaseShowsOtherBoot):
		return Outcome{metav1.ConditionTrue, reasonRebooted, "The node has rebooted, and stays fenced"}, false
	case q.Spec.RebootAfter == "":
		return Outcome{}, false
	case err != nil:
		return failed(reasonInvalid, err.Error()), false
	case !s.policy.AllowReboot:
		return failed(reasonNotAllowed, "No reboot: requests.allowReboot is not set"), false
	case timedOut(q):
		return failed(reasonTimedOut, "No reboot: the health check has timed out"), false
	case s.now.Sub(s.slot.Since) < after:
		return working(reasonScheduled, "The node reboots if the request still stands at "+s.slot.Since.Add(after).UTC().Format(time.RFC3339)), false
	case !s.pastFencing():
		return working(reasonScheduled, "The node reboots once its pods are released"), false
	}
	return working(reasonRebooting, "The node has been told to reboot"), true
}

// pastFencing reports whether the fence has done all that it can. An earlier reboot
// would hold up the release until the node is back (rule 15).
func (s situation) pastFencing() bool {
	if s.lease == nil || s.lease.BootID != core.BootID(s.node.Status.NodeInfo.BootID) {
		return false
	}
	released := s.revoked() && !slices.ContainsFunc(s.lease.Released, func(p core.ReleasedPod) bool { return !p.Deleted })
	return s.lease.Incomplete || released
}
