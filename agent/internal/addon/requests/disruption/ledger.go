package disruption

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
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
