package disruption

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// ledgerName is the ConfigMap in picket's namespace that lists the admitted requests.
	ledgerName = "picket-disruptions"

	ledgerKey     = "ledger.json"
	ledgerVersion = 1
)

// Ledger is one version of the list of slots. Every change is conditional on that
// version, so of two replicas that saw the same room in the budget only one takes it.
type Ledger struct {
	Slots []Slot

	api    kube.Resource[corev1.ConfigMap]
	object *corev1.ConfigMap
}

type storedLedger struct {
	Version int    `json:"version"`
	Slots   []Slot `json:"slots"`
}

// ReadLedger reads the ledger, never from a cache.
func ReadLedger(ctx context.Context, client *kube.Client, namespace string) (*Ledger, error) {
	l := &Ledger{api: client.ConfigMaps(namespace)}
	var err error
	if l.object, err = l.api.Get(ctx, ledgerName); err == nil {
		l.Slots, err = decodeSlots(l.object.Data[ledgerKey])
	}
	if err != nil {
		return nil, fmt.Errorf("reading the ConfigMap %s/%s: %w", namespace, ledgerName, err)
	}
	return l, nil
}

// decodeSlots takes no text for no slots, which is how the ledger is installed.
func decodeSlots(text string) ([]Slot, error) {
	if text == "" {
		return nil, nil
	}
	var stored storedLedger
	err := json.Unmarshal([]byte(text), &stored)
	switch {
	case stored.Version > ledgerVersion:
		return nil, fmt.Errorf("%s was written by a newer picket, in version %d", ledgerKey, stored.Version)
	case err != nil:
		return nil, fmt.Errorf("%s is malformed: %w", ledgerKey, err)
	case stored.Version != ledgerVersion:
		return nil, fmt.Errorf("%s is malformed: it has no version", ledgerKey)
	}
	return stored.Slots, nil
}

// Version is the resourceVersion of what Slots holds.
func (l *Ledger) Version() string { return l.object.ResourceVersion }

// Write replaces the slots, unless anyone else has written since they were read.
func (l *Ledger) Write(ctx context.Context, slots []Slot) error {
	text, err := json.Marshal(storedLedger{ledgerVersion, append([]Slot{}, slots...)})
	if err != nil {
		return err
	}
	object := l.object.DeepCopy()
	object.Data = map[string]string{ledgerKey: string(text)}
	if object, err = l.api.Update(ctx, object); err != nil {
		return fmt.Errorf("writing the ConfigMap %s: %w", ledgerName, err)
	}
	l.object, l.Slots = object, slots
	return nil
}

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
