package disruption

import (
	"crypto/sha256"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/core"
)

// BellAnnotation on a Node tells its agent to read the ledger. It orders nothing
// itself: kubelets, network plugins and storage drivers may all annotate Nodes.
const BellAnnotation = "picket.dev/requested"

// Slot is a request's place in the budget, and the order to its node.
type Slot struct {
	Request types.UID `json:"request"`
	Node    string    `json:"node"`
	NodeUID types.UID `json:"nodeUID"`
	// Ordered is set, at Since, on a second verdict. Until then the slot only reserves its
	// place, so a write that arrives long after its verdict fences nobody.
	Ordered bool      `json:"ordered,omitempty"`
	Since   time.Time `json:"since"`
	// Boot is the one boot that the request may end, and never changes once it is
	// set. Reboot means that the budget allows for that now.
	Boot   core.BootID `json:"boot,omitempty"`
	Reboot bool        `json:"reboot,omitempty"`
	// Verdicts counts how often the budget has allowed a control-plane node's reboot.
	Verdicts int `json:"verdicts,omitempty"`
}

// For reports whether the slot is that of this Node, and not of an earlier one of its name.
func (s Slot) For(name string, uid types.UID) bool { return s.Node == name && s.NodeUID == uid }

// Confirms reports whether s orders the same reboot as an earlier reading did, and on a
// control-plane node by a verdict that was begun after that reading. The first write since
// may have been on its way for any time. The second was conditional on the first.
func (s Slot) Confirms(earlier Slot) bool {
	return s.Reboot && s.Request == earlier.Request && (s.Verdicts == 0 || s.Verdicts >= earlier.Verdicts+2)
}

// Orders returns whether the slots have a node fenced, and the slot that has this boot of
// it ended, or the zero value.
func Orders(slots []Slot, node string, uid types.UID, boot core.BootID) (fence bool, reboot Slot) {
	for _, s := range slots {
		if !s.Ordered || !s.For(node, uid) {
			continue
		}
		if fence = true; s.Reboot && s.Boot == boot {
			return true, s
		}
	}
	return fence, Slot{}
}

// Bell returns a node's BellAnnotation. It changes when the orders to the node do, and
// is empty when there are none.
func Bell(slots []Slot, node string) string {
	var orders []byte
	for _, s := range slots {
		if s.Node == node && s.Ordered {
			orders = fmt.Appendln(orders, s.Request, s.Since.Unix(), s.Reboot)
		}
	}
	if orders == nil {
		return ""
	}
	digest := sha256.Sum256(orders)
	return fmt.Sprintf("%x", digest[:6])
}
