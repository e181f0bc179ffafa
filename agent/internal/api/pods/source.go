package pods

import "fmt"

// Origin is a stable code for what gave a pod its mode.
type Origin string

// The origins, in order of precedence.
const (
	OriginOwnNamespace   Origin = "OwnNamespace"
	OriginPodLabel       Origin = "PodLabel"
	OriginStatic         Origin = "StaticPod"
	OriginDaemonSet      Origin = "DaemonSet"
	OriginNamespaceLabel Origin = "NamespaceLabel"
	OriginRule           Origin = "Rule"
	OriginToleration     Origin = "Toleration"
	OriginStorage        Origin = "StorageSystem"
	OriginDefault        Origin = "DefaultMode"
)

// Source explains a pod's mode.
type Source struct {
	Origin Origin
	// Rule counts from 1, and is set with OriginRule.
	Rule int
	// Invalid lists the labels that would have decided, had they named a mode.
	Invalid []InvalidLabel
}

// InvalidLabel is a [ModeLabel] that was ignored.
type InvalidLabel struct {
	// On is OriginPodLabel or OriginNamespaceLabel.
	On    Origin
	Value string
}

func (s Source) from(origin Origin) Source {
	s.Origin = origin
	return s
}

// String says what is wrong and how to put it right.
func (l InvalidLabel) String() string {
	on := "pod"
	if l.On == OriginNamespaceLabel {
		on = "namespace"
	}
	return fmt.Sprintf("ignored %s=%q on the %s: use fence, strict, pause or exempt", ModeLabel, l.Value, on)
}
