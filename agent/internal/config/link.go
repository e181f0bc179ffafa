package config

import (
	"cmp"
	"slices"
	"time"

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
	Namespace, Origin string
	WorkerLostTimeout time.Duration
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

func readLink(v value) (Link, error) {
	var l Link
	at, err := v.object(fields{
		"namespaces": into(&l.Pods.Namespaces, listOf(readNamespace)),
		"selector":   into(&l.Pods.Selector, readSelector),
		"term":       into(&l.Timing.Term, durationIn(MinLinkTerm, MaxLinkTerm)),
		"margin":     into(&l.Timing.Margin, durationIn(time.Second, MaxLinkTerm)),
		"port":       into(&l.Port, readPort),
		"multiKueue": into(&l.MultiKueue, readMultiKueue),
		"partitions": into(&l.Partitions, listOf(readPartition)),
	})
	switch {
	case err != nil:
		return l, err
	case at["namespaces"] != 0 && len(l.Pods.Namespaces) == 0:
		return l, errorAt(at["namespaces"], "namespaces: the list is empty; name one, or remove the key")
	case !l.Upstream() && at.last("term", "margin", "port") != 0:
		return l, errorAt(at.last("term", "margin", "port"), "link: term, margin and port are set in the upstream; add multiKueue or partitions, or remove them")
	case !l.Upstream():
		return l, nil
	}
	t := &l.Timing
	t.Term, t.Margin, l.Port = cmp.Or(t.Term, DefaultLinkTerm), cmp.Or(t.Margin, defaultLinkMargin), cmp.Or(l.Port, defaultLinkPort)
	if least := time.Second + t.Term/100; t.Margin < least {
		return l, errorAt(at.last("term", "margin"), "link: a margin of %v does not cover the time to pause and the clocks' drift; make it at least %v", t.Margin, least)
	}
	if k := l.MultiKueue; k != nil && t.Wait() >= k.WorkerLostTimeout {
		return l, errorAt(at.last("term", "margin", "multiKueue"), "link: term + margin is %v, which does not fit inside a workerLostTimeout of %v; shorten them, or raise Kueue's timeout", t.Wait(), k.WorkerLostTimeout)
	}
	for i, p := range l.Partitions {
		if slices.ContainsFunc(l.Partitions[:i], func(other Partition) bool { return other.Name == p.Name }) {
			return l, errorAt(at["partitions"], "partitions: two are named %s; rename one", p.Name)
		}
	}
	return l, nil
}

func readMultiKueue(v value) (*MultiKueue, error) {
	k := &MultiKueue{Namespace: "kueue-system", Origin: KueueOrigin, WorkerLostTimeout: KueueTimeout}
	_, err := v.object(fields{
		"namespace":         into(&k.Namespace, readNamespace),
		"origin":            into(&k.Origin, readLabelValue),
		"workerLostTimeout": into(&k.WorkerLostTimeout, durationIn(time.Second, 30*24*time.Hour)),
	})
	return k, err
}

func readPartition(v value) (Partition, error) {
	var p Partition
	_, err := v.object(fields{
		"name":       into(&p.Name, readLabelValue),
		"kubeconfig": into(&p.Kubeconfig, readPath),
		"nodes":      into(&p.Nodes, readSelector),
	})
	if err == nil && (p.Name == "" || p.Kubeconfig == "") {
		err = v.errorf("each needs a name, and the path of the kubeconfig that the scheduler uses for it")
	}
	if p.Nodes == nil {
		p.Nodes = labels.SelectorFromValidatedSet(labels.Set{PartitionLabel: p.Name})
	}
	return p, err
}

func readLabelValue(v value) (string, error) {
	const want = "a name of up to 63 letters, digits, dots and dashes"
	s, err := v.text(want)
	if _, invalid := labels.ValidatedSelectorFromSet(labels.Set{PartitionLabel: s}); err == nil && (invalid != nil || s == "") {
		err = v.wrongType(want)
	}
	return s, err
}

func (l Link) print(line func(format string, args ...any)) {
	if l.Downstream() || l.Upstream() {
		line("link:")
	}
	if len(l.Pods.Namespaces) > 0 {
		line("  namespaces: %s", flowList(l.Pods.Namespaces))
	}
	if l.Pods.Selector != nil {
		line("  selector: %q", l.Pods.Selector)
	}
	if l.Upstream() {
		line("  term: %v\n  margin: %v\n  port: %d", l.Timing.Term, l.Timing.Margin, l.Port)
	}
	if k := l.MultiKueue; k != nil {
		line("  multiKueue:\n    namespace: %q\n    origin: %q\n    workerLostTimeout: %v", k.Namespace, k.Origin, k.WorkerLostTimeout)
	}
	if len(l.Partitions) > 0 {
		line("  partitions:")
	}
	for _, p := range l.Partitions {
		line("    - name: %q\n      kubeconfig: %q\n      nodes: %q", p.Name, p.Kubeconfig, p.Nodes)
	}
}
