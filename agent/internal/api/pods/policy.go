// Package pods turns a Kubernetes pod into what the core needs to know about it.
// The agent and the controller share it, so they agree on every pod's mode.
package pods

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// ModeLabel chooses a mode, on a pod or on its namespace.
const ModeLabel = "picket.dev/mode"

// Policy gives pods their modes.
type Policy struct {
	Config config.Config
	// OwnNamespace is where picket runs.
	OwnNamespace string
}

// Classify describes the pod, and says where its mode came from.
func (p Policy) Classify(pod *corev1.Pod, namespaceLabels map[string]string) (core.Pod, Source) {
	mode, source := p.mode(pod, namespaceLabels)
	return core.Pod{
		UID:        UID(pod),
		Mode:       mode,
		Pinned:     p.own(pod) || static(pod) || daemon(pod),
		Owned:      owned(pod),
		HasVolume:  hasVolume(pod),
		Priority:   priority(pod),
		PauseLimit: pauseLimit(pod),
	}, source
}

func (p Policy) own(pod *corev1.Pod) bool {
	return p.OwnNamespace != "" && pod.Namespace == p.OwnNamespace
}

func (p Policy) mode(pod *corev1.Pod, namespaceLabels map[string]string) (core.Mode, Source) {
	var s Source
	if p.own(pod) {
		return core.ModeExempt, s.from(OriginOwnNamespace)
	}
	if mode, ok := s.label(OriginPodLabel, pod.Labels); ok {
		return mode, s.from(OriginPodLabel)
	}
	// Nothing broader than a pod's own label may kill etcd or the network plugin.
	if static(pod) {
		return core.ModeExempt, s.from(OriginStatic)
	}
	if daemon(pod) {
		return core.ModeExempt, s.from(OriginDaemonSet)
	}
	if mode, ok := s.label(OriginNamespaceLabel, namespaceLabels); ok {
		return mode, s.from(OriginNamespaceLabel)
	}
	for i, rule := range p.Config.Rules {
		if rule.Matches(pod.Namespace, pod.Labels) {
			s.Rule = i + 1
			return rule.Mode, s.from(OriginRule)
		}
	}
	if staysOnLostNode(pod) {
		return core.ModeExempt, s.from(OriginToleration)
	}
	if storageSystem(pod) {
		return core.ModeExempt, s.from(OriginStorage)
	}
	if p.Config.DefaultMode == "" {
		return core.ModeFence, s.from(OriginDefault)
	}
	return p.Config.DefaultMode, s.from(OriginDefault)
}

// label returns the mode that the labels choose, and notes a value that is none.
func (s *Source) label(origin Origin, labels map[string]string) (core.Mode, bool) {
	value, ok := labels[ModeLabel]
	if !ok {
		return "", false
	}
	switch mode := core.Mode(strings.ToLower(value)); mode {
	case core.ModeFence, core.ModeStrict, core.ModePause, core.ModeExempt:
		return mode, true
	}
	s.Invalid = append(s.Invalid, InvalidLabel{On: origin, Value: value})
	return "", false
}
