package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// fault is one way for the writer's node to be lost.
type fault struct {
	// await returns at the moment to strike.
	await  func(f *relay, victim *lab.Node, t profileTiming) error
	strike func(f *relay, victim *lab.Node) error
}

var (
	everyLink = fault{betweenHeartbeats, func(f *relay, victim *lab.Node) error { return f.Isolate(victim) }}
	onlyAPI   = fault{afterRenewal, func(f *relay, victim *lab.Node) error { return f.Cut(victim, f.Node(lab.ControlPlane)) }}
	onlyPeers = fault{betweenHeartbeats, func(f *relay, victim *lab.Node) error { return f.Cut(victim, f.agents()...) }}
	oneLink   = fault{betweenKubeletRenewals, cutFromLeader}
)

func betweenHeartbeats(f *relay, _ *lab.Node, t profileTiming) error {
	return f.sleep(rand.N(t.Heartbeat))
}

func betweenKubeletRenewals(f *relay, _ *lab.Node, _ profileTiming) error {
	return f.sleep(rand.N(10 * time.Second))
}

// afterRenewal is the worst moment to lose the API: the node has just heard it, and has no cause to ask again.
func afterRenewal(f *relay, victim *lab.Node, t profileTiming) error {
	ctx, cancel := context.WithTimeout(f.ctx, 2*t.Renewal)
	defer cancel()
	renewed, err := firstEvent(ctx, f.Client.CoordinationV1().Leases(product.Namespace).Watch, metav1.ListOptions{FieldSelector: "metadata.name=" + victim.Name},
		func(kind watch.EventType, _ *coordinationv1.Lease) bool { return kind == watch.Modified })
	if err != nil {
		return err
	}
	if at := <-renewed; at.IsZero() {
		return fmt.Errorf("%s has not renewed its Lease", victim.Name)
	}
	// The node has the answer by then.
	return f.sleep(20 * time.Millisecond)
}

func cutFromLeader(f *relay, victim *lab.Node) error {
	leader, err := f.EtcdLeader(f.ctx)
	if err != nil {
		return err
	}
	if leader == victim {
		return fmt.Errorf("%s has become etcd's leader", victim.Name)
	}
	return f.Cut(victim, leader)
}

// whenSettled first lets the last victim come back, whose kubelet's start would take the CPU.
func (k fault) whenSettled() fault {
	return fault{strike: k.strike, await: func(f *relay, victim *lab.Node, t profileTiming) error {
		for _, n := range f.agents() {
			if _, err := awaitArmed(f.ctx, f.Cluster, n, 0, anyTiming); err != nil {
				return err
			}
		}
		return errors.Join(f.sleep(3*time.Second), k.await(f, victim, t))
	}}
}

// underNewReplica strikes as soon as the only replica of the controller has been started anew.
func (k fault) underNewReplica() fault {
	return fault{strike: k.strike, await: func(f *relay, _ *lab.Node, _ profileTiming) error {
		old, err := picketPID(f.home, "controller")
		if err != nil {
			return err
		}
		if err := f.Client.CoreV1().Pods(product.Namespace).DeleteCollection(f.ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{LabelSelector: product.Controllers}); err != nil {
			return err
		}
		return lab.Until(f.ctx, "a new replica", func() error {
			pid, err := picketPID(f.home, "controller")
			if pid == old {
				return errors.New("the old one runs")
			}
			return err
		})
	}}
}

// keepOneReplica leaves the controller one replica, on the node that is never cut off.
func (f *relay) keepOneReplica() error {
	patch := fmt.Appendf(nil, `{"spec": {"replicas": 1, "strategy": {"type": "Recreate", "rollingUpdate": null}, "template": {"spec": {"nodeName": %q}}}}`, f.home.Name)
	if _, err := f.Client.AppsV1().Deployments(product.Namespace).Patch(f.ctx, "picket-controller", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	return lab.Until(f.ctx, "one replica", func() error {
		list, err := f.Client.AppsV1().Deployments(product.Namespace).Get(f.ctx, "picket-controller", metav1.GetOptions{})
		if s := list.Status; err == nil && (s.ObservedGeneration < list.Generation || s.Replicas != 1 || s.UpdatedReplicas != 1 || s.ReadyReplicas != 1) {
			err = fmt.Errorf("its status is %+v", s)
		}
		return err
	})
}

func measurePartialCuts(r *run) error {
	return r.withCluster(lab.Config{Nodes: 7}, func(r *run, c *lab.Cluster) error {
		f, err := newRelay(r, c, c.Nodes()[0], c.Nodes()[1:])
		if err != nil {
			return err
		}
		timing, err := f.install("default")
		if err != nil {
			return err
		}
		f.series(series{name: "only its peers", fault: onlyPeers.whenSettled(), target: 8}, timing)
		f.series(series{name: "only the API", fault: onlyAPI, target: 15}, timing)
		if err := f.keepOneReplica(); err != nil {
			return err
		}
		f.series(series{name: "every link, new replica", fault: everyLink.underNewReplica(), aboveFloor: 0.3}, timing)
		f.series(series{name: "only the API, new replica", fault: onlyAPI.underNewReplica(), target: 15}, timing)
		return nil
	})
}

func measureOneLink(r *run) error {
	return r.withCluster(lab.Config{Nodes: 5, Servers: 5}, func(r *run, c *lab.Cluster) error {
		leader, err := c.EtcdLeader(r.ctx)
		if err != nil {
			return err
		}
		f, err := newRelay(r, c, leader, slices.DeleteFunc(c.Nodes(), func(n *lab.Node) bool { return n == leader }))
		if err != nil {
			return err
		}
		// Clients beside the leader would lose the pod with the link.
		f.noClients = true
		timing, err := f.install("default")
		if err == nil {
			f.series(series{name: "one link", fault: oneLink, target: 25}, timing)
		}
		return err
	})
}
