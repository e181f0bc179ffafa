package config

import (
	"cmp"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"
)

// Link is this cluster's part in links between clusters. The zero value is none.
type Link struct {
	// Pods chooses, in a downstream, the pods that depend on the link. It has no Mode.
	Pods Rule

	// The rest is for an upstream, where `picket link` runs.
	Timing     LinkTiming
	Port       uint16
	MultiKueue *MultiKueue
	Partitions []Partition
}

// The limits of a LinkTiming.
const (
	MinLinkTerm       = 2 * time.Second
	DefaultLinkTerm   = time.Minute
	MaxLinkTerm       = time.Hour
	defaultLinkMargin = 10 * time.Second
)

// LinkTiming is the upstream's choice of waits. It travels in every renewal of a link.
type LinkTiming struct {
	// Term is how long a renewal lets workloads run. Raising it rides out longer
	// outages, and delays every move to another cluster by as much.
	Term time.Duration `json:"termNs"`
	// Margin is what the upstream waits beyond Term: the time to pause, and 1% of drift.
	Margin time.Duration `json:"marginNs"`
}

// Interval is the time between renewals, and between an agent's reads. A healthy
// link uses up at most four of them, so an outage of 0.6 × Term pauses nothing.
func (t LinkTiming) Interval() time.Duration { return min(t.Term, DefaultLinkTerm) / 10 }

// Wait is how long after a withdrawal the workload has certainly stopped.
func (t LinkTiming) Wait() time.Duration { return t.Term + t.Margin }

// Shortfall is the part of lag, the time that a node may take to act on a permit's
// end, which the margin does not cover. The node takes it off its permits.
func (t LinkTiming) Shortfall(lag time.Duration) time.Duration {
	return max(0, lag-(t.Margin-t.Term/100))
}

// MultiKueue describes the Kueue manager whose workers are linked.
type MultiKueue struct {
	// Namespace is Kueue's own. Origin and WorkerLostTimeout repeat its settings.
	Namespace         string        `yaml:"namespace" is:"namespace"`
	Origin            string        `yaml:"origin" is:"name"`
	WorkerLostTimeout time.Duration `yaml:"workerLostTimeout" is:"workerLostTimeout"`
}

// Partition is an apiserver behind which some of a scheduler's nodes live.
type Partition struct {
	Name, Kubeconfig string
	// Nodes is over the labels of the Nodes that the scheduler sees.
	Nodes labels.Selector
}

// PartitionLabel names a Node's partition, unless the partition has a selector of its own.
const PartitionLabel = "picket.dev/partition"

// Kueue's own defaults.
const (
	KueueOrigin  = "multikueue"
	KueueTimeout = 15 * time.Minute
)

const defaultLinkPort = 9960

// Downstream reports whether any pod depends on a link.
func (l Link) Downstream() bool { return l.Pods.Selector != nil || len(l.Pods.Namespaces) > 0 }

// Upstream reports whether there is any link to renew.
func (l Link) Upstream() bool { return l.MultiKueue != nil || len(l.Partitions) > 0 }

// linkSection is a [Link] as the file has it.
type linkSection struct {
	Namespaces []string           `yaml:"namespaces,flow,omitempty" is:"namespace"`
	Selector   selector           `yaml:"selector,omitempty" is:"selector"`
	Term       time.Duration      `yaml:"term,omitempty" is:"linkTerm"`
	Margin     time.Duration      `yaml:"margin,omitempty" is:"linkMargin"`
	Port       uint16             `yaml:"port,omitempty" is:"port"`
	MultiKueue *MultiKueue        `yaml:"multiKueue,omitempty"`
	Partitions []partitionSection `yaml:"partitions,omitempty"`
}

type partitionSection struct {
	Name       string   `yaml:"name" is:"name"`
	Kubeconfig string   `yaml:"kubeconfig" is:"path"`
	Nodes      selector `yaml:"nodes" is:"selector"`
}

func (l Link) section() linkSection {
	s := linkSection{l.Pods.Namespaces, selector{l.Pods.Selector}, l.Timing.Term, l.Timing.Margin, l.Port, l.MultiKueue, nil}
	for _, p := range l.Partitions {
		s.Partitions = append(s.Partitions, partitionSection{p.Name, p.Kubeconfig, selector{p.Nodes}})
	}
	return s
}

// link fills in the defaults, and refuses settings that do not fit together.
func (s linkSection) link(at *yaml.Node) (Link, error) {
	l := Link{Pods: Rule{Namespaces: s.Namespaces, Selector: s.Selector.Selector}, MultiKueue: s.MultiKueue}
	if line := lineOf(at, "namespaces"); line != 0 && len(s.Namespaces) == 0 {
		return l, errorAt(line, "namespaces: the list is empty; name one, or remove the key")
	}
	for i, p := range s.Partitions {
		if p.Name == "" || p.Kubeconfig == "" {
			return l, errorAt(under(at, "partitions").Content[i].Line, "partitions: each needs a name, and the path of the kubeconfig that the scheduler uses for it")
		}
		if slices.ContainsFunc(l.Partitions, func(other Partition) bool { return other.Name == p.Name }) {
			return l, errorAt(lineOf(at, "partitions"), "partitions: two are named %s; rename one", p.Name)
		}
		if p.Nodes.Selector == nil {
			p.Nodes.Selector = labels.SelectorFromValidatedSet(labels.Set{PartitionLabel: p.Name})
		}
		l.Partitions = append(l.Partitions, Partition{p.Name, p.Kubeconfig, p.Nodes.Selector})
	}
	if !l.Upstream() {
		if line := lineOf(at, "term", "margin", "port"); line != 0 {
			return l, errorAt(line, "link: term, margin and port are set in the upstream; add multiKueue or partitions, or remove them")
		}
		return l, nil
	}

	l.Port = cmp.Or(s.Port, defaultLinkPort)
	l.Timing = LinkTiming{Term: cmp.Or(s.Term, DefaultLinkTerm), Margin: cmp.Or(s.Margin, defaultLinkMargin)}
	if least := time.Second + l.Timing.Term/100; l.Timing.Margin < least {
		return l, errorAt(lineOf(at, "term", "margin"), "link: a margin of %v does not cover the time to pause and the clocks' drift; make it at least %v", l.Timing.Margin, least)
	}
	if k := l.MultiKueue; k != nil {
		*k = MultiKueue{cmp.Or(k.Namespace, "kueue-system"), cmp.Or(k.Origin, KueueOrigin), cmp.Or(k.WorkerLostTimeout, KueueTimeout)}
		if l.Timing.Wait() >= k.WorkerLostTimeout {
			return l, errorAt(lineOf(at, "term", "margin", "multiKueue"), "link: term + margin is %v, which does not fit inside a workerLostTimeout of %v; shorten them, or raise Kueue's timeout", l.Timing.Wait(), k.WorkerLostTimeout)
		}
	}
	return l, nil
}
