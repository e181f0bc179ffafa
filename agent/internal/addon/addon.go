// Package addon is all that picket's agent and controller know of the features that sit
// beside the protocol. Each of those lives whole in a folder below, and knows no other.
package addon

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// Host is what a process lends to its add-ons. All of it is safe for concurrent use.
type Host struct {
	// Namespace is picket's own.
	Namespace string
	Client    *kube.Client
	Events    *events.Recorder
	Registry  prometheus.Registerer
	Log       *slog.Logger
}

// InController is an add-on's work in a controller replica, which lasts until ctx ends.
// Each has a client of its own, so that a release never waits behind it.
type InController func(ctx context.Context, host Host, currentConfig func() config.Config) error

// InAgent is an add-on's part of an agent.
type InAgent interface {
	// Step runs in the agent's loop before each step of the core, and so must not wait. It
	// fills in its own fields of the demands. Its goroutines end with ctx.
	Step(ctx context.Context, now core.Instant, view *View, demands *core.Demands)
}

// Agent is what an agent lends.
type Agent struct {
	Host
	Node             core.NodeName
	BootID           core.BootID
	HostRoot, RunDir string
	StandIn          bool
	// BeforePods means that no pod which the agent does not know can have started before it.
	BeforePods bool
	// Present lists the pods that the kernel has.
	Present func() []core.PodUID
	// Wake has the loop take another step soon.
	Wake func()
	// IgnoreFile reports a state file that cannot be read.
	IgnoreFile func(error)
}

// View is what the agent knows at one step. It must not be changed, or used after the step.
type View struct {
	core.Situation
	Config  *config.Config
	NodeUID core.NodeUID
	// Node has only its metadata. It and Pods are nil until the API has shown them.
	Node *corev1.Node
	Pods map[types.UID]*corev1.Pod
	// Changed means that Pods or Config may differ from the last step's.
	Changed bool
}
