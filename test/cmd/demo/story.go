package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// cut is one way for a node to be cut off.
type cut struct {
	what  string
	apply func(c *lab.Cluster, victim *lab.Node) error
}

var cuts = map[string]cut{
	"cable": {"loses its cable", func(c *lab.Cluster, victim *lab.Node) error { return c.Isolate(victim) }},
	"api":   {"loses the apiserver", func(c *lab.Cluster, victim *lab.Node) error { return c.Cut(victim, c.Node(lab.ControlPlane)) }},
	"peers": {"loses the other nodes", func(c *lab.Cluster, victim *lab.Node) error { return c.Cut(victim, c.Nodes()[1:]...) }},
}

// story is one failover, as seen from outside the cluster's network.
type story struct {
	cluster  *lab.Cluster
	victim   *lab.Node
	writer   *lab.Workload
	cut      cut
	workload workload
}

// awaitRenewal leaves the cluster as it is in service, where every controller has
// seen the node write. Just after a renewal is also when a cut takes longest.
func (s story) awaitRenewal(ctx context.Context) error {
	since := time.Now()
	return lab.Until(ctx, "a renewal", func() error {
		lease, err := s.cluster.Client.CoordinationV1().Leases(product.Namespace).Get(ctx, s.victim.Name, metav1.GetOptions{})
		if err == nil && !lease.Spec.RenewTime.After(since) {
			err = fmt.Errorf("the last was at %s", lease.Spec.RenewTime)
		}
		return err
	})
}

func (s story) tell(ctx context.Context) error {
	name := s.victim.Name
	if err := s.cut.apply(s.cluster, s.victim); err != nil {
		return err
	}
	t := timeline{start: time.Now()}
	t.print("cut", name+" "+s.cut.what)
	if err := t.await(ctx,
		moment{"taint", s.tainted(true, name+" is tainted, and gets no new pods")},
		moment{"fence", s.agent(true, name+" stops its own pods (%s)")},
		moment{"release", s.released},
		s.workload.recovery(),
	); err != nil {
		return err
	}

	if err := s.cluster.HealAll(); err != nil {
		return err
	}
	t.print("heal", name+" has its network back")
	if err := t.await(ctx,
		moment{"resume", s.agent(false, name+" has cleared the old pod away, and arms again")},
		moment{"readmit", s.tainted(false, name+" has been stable, and takes pods again")},
	); err != nil {
		return err
	}

	fmt.Println()
	return s.workload.conclude(ctx, t.start)
}

func (s story) tainted(want bool, text string) sighting {
	return func(ctx context.Context) (string, error) {
		node, err := s.cluster.Client.CoreV1().Nodes().Get(ctx, s.victim.Name, metav1.GetOptions{})
		if err != nil || want != slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == product.Taint }) {
			return "", err
		}
		return text, nil
	}
}

// agent asks the victim's agent itself, by a route that no cut affects.
func (s story) agent(fenced bool, text string) sighting {
	client := http.Client{Transport: &http.Transport{DialContext: s.cluster.Dial}}
	return func(ctx context.Context) (string, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s:9958/status", s.victim.IP()), nil)
		if err != nil {
			return "", err
		}
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		defer func() { _ = response.Body.Close() }()
		var status product.Status
		if err := json.NewDecoder(response.Body).Decode(&status); err != nil {
			return "", err
		}
		node := status.Node(s.victim.Name)
		if fenced != (node.State == "fenced" || node.State == "revoked") {
			return "", nil
		}
		return strings.Replace(text, "%s", node.Reason, 1), nil
	}
}

func (s story) released(ctx context.Context) (string, error) {
	pods, err := s.cluster.Client.CoreV1().Pods(s.writer.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil || slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return string(pod.UID) == s.writer.First.PodUID }) {
		return "", err
	}
	return "its Lease is revoked, and " + s.writer.First.Pod + " is deleted", nil
}
