package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

const (
	armingCPU = "CPU that arming adds to agent and guard"
	tcpLoss   = "Throughput that arming costs, one TCP stream"
	udpLoss   = "Throughput that arming costs, datagrams of 64 bytes"
)

// floodWindow holds 80 turns of each pod.
const floodWindow = 4 * time.Second

// pair is two like nodes, of which one is armed at a time. Each sample holds both ways round,
// which cancels whatever else sets them apart.
type pair struct {
	*lab.Cluster
	nodes [2]*lab.Node
}

func withPair(r *run, measure func(pair, *run) error) error {
	return r.withCluster(lab.Config{Nodes: 3}, func(r *run, c *lab.Cluster) error {
		if _, err := r.useProfile(c, c.Nodes(), "default", profileTiming{}); err != nil {
			return err
		}
		return measure(pair{c, [2]*lab.Node(c.Nodes()[1:])}, r)
	})
}

// arm arms one of the two, disarms the other, and checks that the first has the kernel's deadline.
func (p pair) arm(r *run, armed int) error {
	binary, err := product.Binary()
	if err != nil {
		return err
	}
	for i, verb := range []string{"arm", "disarm"} {
		if out, err := p.Command(r.ctx, binary, verb, p.nodes[(armed+i)%2].Name).CombinedOutput(); err != nil {
			return fmt.Errorf("picket %s: %w: %s", verb, err, out)
		}
	}
	return lab.Until(r.ctx, "one node of the two to be armed", func() error {
		status, err := product.ReadStatus(r.ctx, p.Cluster)
		on, off := status.Node(p.nodes[armed].Name), status.Node(p.nodes[1-armed].Name)
		for _, gap := range on.Gaps {
			if gap.Reason == "NoKernelDeadline" {
				return lab.Fatal(errors.New("this kernel keeps no deadline"))
			}
		}
		if err == nil && (on.State != "armed" || off.State != "disarmed") {
			err = fmt.Errorf("they are %s and %s", on.State, off.State)
		}
		return err
	})
}

func (p pair) measureCPU(r *run) error {
	r.atMost(armingCPU, 2)
	for range sized(r, 10, 1) {
		added := 0.0
		for armed := range p.nodes {
			if err := errors.Join(p.arm(r, armed), r.sleep(time.Second)); err != nil {
				return err
			}
			var usage [2][2]nodeUsage
			for at, wait := range []time.Duration{idleWindow, 0} {
				for i, n := range p.nodes {
					var err error
					if usage[at][i], err = usageOn(n); err != nil {
						return err
					}
				}
				if err := r.sleep(wait); err != nil {
					return err
				}
			}
			used := func(i int) float64 {
				before, after := usage[0][i], usage[1][i]
				return 1000 * (after.agent.cpu + after.guard.cpu - before.agent.cpu - before.guard.cpu).Seconds() / after.at.Sub(before.at).Seconds()
			}
			added += (used(armed) - used(1-armed)) / 2
		}
		r.add(armingCPU, millicores, added)
	}
	return nil
}

func (p pair) measureThroughput(r *run) error {
	r.atMost(tcpLoss, 2)
	r.atMost(udpLoss, 2)
	floods, err := p.startFloods(r)
	if err != nil {
		return err
	}
	for range sized(r, 10, 1) {
		tcp, udp := 1.0, 1.0
		for armed := range p.nodes {
			if err := p.arm(r, armed); err != nil {
				return err
			}
			began := time.Now()
			if err := r.sleep(floodWindow); err != nil {
				return err
			}
			on, onErr := ratesOf(floods[armed], began)
			off, offErr := ratesOf(floods[1-armed], began)
			if err := errors.Join(onErr, offErr); err != nil {
				return err
			}
			tcp, udp = tcp*on.bytes/off.bytes, udp*on.datagrams/off.datagrams
			r.add("A disarmed node's TCP stream", "Gbit/s", off.bytes*8/1e9)
			r.add("A disarmed node's datagrams", "a second", off.datagrams)
		}
		r.add(tcpLoss, percent, 100*(1-math.Sqrt(tcp)))
		r.add(udpLoss, percent, 100*(1-math.Sqrt(udp)))
	}
	return nil
}

func (p pair) startFloods(r *run) (floods [2]*lab.Workload, err error) {
	ns, err := p.NewNamespace(r.ctx, "flood")
	if err != nil {
		return floods, err
	}
	start := func(name, mode string, on *lab.Node, flags ...string) (*lab.Workload, error) {
		return ns.StartWriter(r.ctx, lab.Writer{Name: name, On: on, Mutate: func(pod *corev1.PodTemplateSpec) {
			c := &pod.Spec.Containers[0]
			c.Args = append(c.Args, flags...)
			c.Args[0] = mode
		}})
	}
	drain, err := start("drain", "drain", p.Nodes()[0])
	for i := 0; i < len(floods) && err == nil; i++ {
		floods[i], err = start(fmt.Sprint("flood-", i), "flood", p.nodes[i], "-target="+drain.Service, fmt.Sprint("-turn=", i))
	}
	return floods, err
}

// rates are a flood's medians, each a second.
type rates struct{ bytes, datagrams float64 }

func ratesOf(flood *lab.Workload, since time.Time) (rates, error) {
	log, err := flood.Log()
	var bytes, datagrams []float64
	for _, record := range log.Since(since) {
		var turn rates
		_, scanErr := fmt.Sscan(record.Detail, &turn.bytes, &turn.datagrams)
		bytes, datagrams, err = append(bytes, turn.bytes), append(datagrams, turn.datagrams), errors.Join(err, scanErr)
	}
	if len(bytes) == 0 {
		err = errors.Join(err, fmt.Errorf("%s has sent nothing", flood.Name))
	}
	return rates{spreadOf(bytes).Median, spreadOf(datagrams).Median}, err
}
