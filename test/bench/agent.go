package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// leaseRecord is what the benchmarks need of the record in a node's Lease.
type leaseRecord struct {
	State  string
	Held   bool
	Jury   []struct{ Node string }
	Timing profileTiming
}

type profileTiming struct {
	Term      time.Duration `json:"termNs"`
	Margin    time.Duration `json:"marginNs"`
	Heartbeat time.Duration `json:"heartbeatNs"`
	Suspect   time.Duration `json:"suspectNs"`
	Renewal   time.Duration `json:"renewalNs"`
}

func readRecord(ctx context.Context, c *lab.Cluster, n *lab.Node) (record leaseRecord, err error) {
	lease, err := c.Client.CoordinationV1().Leases(product.Namespace).Get(ctx, n.Name, metav1.GetOptions{})
	if err == nil {
		err = json.Unmarshal([]byte(lease.Annotations["picket.dev/record"]), &record)
	}
	return record, err
}

// fullJury is the size of a jury among these agents.
func fullJury(agents []*lab.Node) int { return min(len(agents)-1, 6) }

// awaitArmed waits until a node is armed, with a jury of that size and a timing
// that fits, and returns that timing.
func awaitArmed(ctx context.Context, c *lab.Cluster, n *lab.Node, jury int, fits func(profileTiming) bool) (t profileTiming, err error) {
	err = lab.Until(ctx, n.Name+" to be armed", func() error {
		record, err := readRecord(ctx, c, n)
		if t = record.Timing; err == nil && (record.State != "armed" || record.Held || len(record.Jury) < jury || !fits(t)) {
			err = fmt.Errorf("its record is %+v", record)
		}
		return err
	})
	return t, err
}

func anyTiming(profileTiming) bool { return true }

// useProfile installs picket, or changes the profile of an install whose timing is old.
func (r *run) useProfile(c *lab.Cluster, nodes []*lab.Node, profile string, old profileTiming) (profileTiming, error) {
	if err := product.Install(r.ctx, c, profile); err != nil {
		return old, fmt.Errorf("install picket: %w", err)
	}
	if old.Term != 0 {
		// A change to a pod makes its kubelet bring the mounted config up to date.
		if _, err := c.Kubectl(r.ctx, "annotate", "pods", "--all", "--overwrite", "-n", product.Namespace, "bench="+profile); err != nil {
			return old, err
		}
	}
	return r.awaitProfile(c, nodes, profile, old)
}

// awaitProfile returns when the nodes have full juries, and have renewed their
// Leases under a timing other than old.
func (r *run) awaitProfile(c *lab.Cluster, nodes []*lab.Node, profile string, old profileTiming) (t profileTiming, err error) {
	for _, n := range nodes {
		if t, err = awaitArmed(r.ctx, c, n, fullJury(nodes), func(t profileTiming) bool { return t.Term != old.Term }); err != nil {
			return t, err
		}
	}
	r.logf("the %s profile is in force", profile)
	return t, r.sleep(t.Renewal + t.Heartbeat)
}

// permitEnd asks a node's agent when its permit ends. The answer errs early, by
// the time that the question took to arrive.
func permitEnd(ctx context.Context, c *lab.Cluster, n *lab.Node) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s:9958/metrics", n.IP()), nil)
	if err != nil {
		return time.Time{}, err
	}
	client := http.Client{Transport: &http.Transport{DialContext: c.Dial, DisableKeepAlives: true, DisableCompression: true}}
	asked := time.Now()
	response, err := client.Do(request)
	if err != nil {
		return time.Time{}, err
	}
	defer func() { _ = response.Body.Close() }()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if value, found := strings.CutPrefix(lines.Text(), "picket_permit_left_seconds "); found {
			left, err := strconv.ParseFloat(value, 64)
			if err == nil && left <= 0 {
				err = fmt.Errorf("%s holds no permit", n.Name)
			}
			return asked.Add(time.Duration(left * float64(time.Second))), err
		}
	}
	return time.Time{}, fmt.Errorf("%s's agent reports no permit", n.Name)
}

// picketPID finds the node's one process that runs a subcommand of picket.
func picketPID(n *lab.Node, subcommand string) (int, error) {
	found := slices.DeleteFunc(n.Processes(), func(p lab.Process) bool {
		return len(p.Args) < 2 || !strings.HasSuffix(p.Args[0], "picket") || p.Args[1] != subcommand
	})
	if len(found) != 1 {
		return 0, fmt.Errorf("%s runs %d of picket %s", n.Name, len(found), subcommand)
	}
	return found[0].PID, nil
}

// startTripwire starts a writer that the shortest fence of its node kills. In the
// default mode it would resume, and a short pause looks like a busy machine.
func startTripwire(ctx context.Context, ns *lab.Namespace, n *lab.Node) (*lab.Workload, error) {
	return ns.StartWriter(ctx, lab.Writer{
		Name: "writer-" + n.Name, Kind: lab.BarePod, Labels: map[string]string{"picket.dev/mode": "fence"},
		Mutate: func(pod *corev1.PodTemplateSpec) { pod.Spec.NodeName = n.Name },
	})
}

// burn keeps that many processes of a host spinning until stop is called.
func burn(n *lab.Node, processes int) (stop func(), err error) {
	var pids []int
	stop = func() {
		for _, pid := range pids {
			_ = n.Signal(pid, syscall.SIGKILL) // One that is missed ends with its host.
		}
	}
	for range processes {
		pid, err := n.Spawn("burn", "sh", "-c", "while :; do :; done")
		if err != nil {
			stop()
			return nil, errors.Join(errors.New("cannot load the CPU"), err)
		}
		pids = append(pids, pid)
	}
	return stop, nil
}
