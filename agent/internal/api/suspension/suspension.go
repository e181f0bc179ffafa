// Package suspension reads and edits the ConfigMap in which `picket disarm` says which nodes are to stay disarmed.
package suspension

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// ConfigMap holds the suspensions. It is no part of the chart and has none of its
	// labels, so neither an upgrade nor a sync that prunes touches it.
	ConfigMap = "picket-suspensions"
	// Key is their entry in it.
	Key = "suspensions.json"
)

// Target is one node, or with an empty name all of them.
type Target core.NodeName

// All is every node, also those that join later.
const All Target = ""

// Set says which nodes are to stay disarmed.
type Set codec.Suspensions

// Read decodes the ConfigMap, which is nil if it does not exist.
func Read(object *corev1.ConfigMap) (Set, error) {
	if object == nil {
		return Set{}, nil
	}
	s, err := codec.DecodeSuspensions(object.Data[Key])
	if err != nil {
		err = fmt.Errorf("the ConfigMap %s cannot be read, and `picket arm --all` resets it: %w", ConfigMap, err)
	}
	return Set(s), err
}

// Of returns the suspension that covers the node for longest, which may be over.
func (s Set) Of(node core.NodeName) (suspension codec.Suspension, found bool) {
	own, found := s.Nodes[node]
	if s.All == nil || slices.Contains(s.Except, node) {
		return own, found
	}
	if outlastsAll := own.Until.IsZero() || !InForce(*s.All, own.Until); found && outlastsAll {
		return own, found
	}
	return *s.All, true
}

// InForce reports whether the suspension has not ended.
func InForce(s codec.Suspension, now time.Time) bool { return s.Until.IsZero() || now.Before(s.Until) }

// Describe words a suspension for people. An agent puts it in its Lease, where it also
// shows which request the agent has read.
func Describe(s codec.Suspension) string {
	text := "until `picket arm`"
	if !s.Until.IsZero() {
		text = "until " + s.Until.UTC().Format(time.RFC3339)
	}
	if s.Note != "" {
		text += " (" + s.Note + ")"
	}
	return text
}

// Suspend replaces the target's suspension. One of a node outlasts a shorter one of all.
func (s *Set) Suspend(target Target, suspension codec.Suspension) {
	if target == All {
		s.All, s.Except = &suspension, nil
		return
	}
	if s.Nodes == nil {
		s.Nodes = map[core.NodeName]codec.Suspension{}
	}
	s.Nodes[core.NodeName(target)] = suspension
}

// Lift takes back Suspend. For All it takes back every suspension.
func (s *Set) Lift(target Target) {
	node := core.NodeName(target)
	delete(s.Nodes, node)
	if target == All {
		*s = Set{}
	} else if s.All != nil && !slices.Contains(s.Except, node) {
		s.Except = append(s.Except, node)
	}
}

// Prune drops the suspensions that have ended.
func (s *Set) Prune(now time.Time) {
	maps.DeleteFunc(s.Nodes, func(_ core.NodeName, suspension codec.Suspension) bool { return !InForce(suspension, now) })
	if s.All != nil && !InForce(*s.All, now) {
		s.All, s.Except = nil, nil
	}
}
