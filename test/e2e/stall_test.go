package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

func init() { register(scenario{name: "stalled-controller", shape: three, run: stalledController}) }

// A replica stops while it is marking one pod as failed and deleting another. Both
// requests arrive after the readmission, when pods of the same names are back on the node.
func stalledController(e *env) {
	victim, sleeper, finisher := e.node(1), e.node(2), e.node(3)
	w := e.writers(
		lab.Writer{Name: "marked", On: victim, Kind: lab.StatefulSet},
		lab.Writer{Name: "deleted", On: victim, Kind: lab.StatefulSet},
	)
	pid := e.replicaPID(sleeper)
	gate, open := context.WithCancel(e.ctx)
	defer open()
	inFlight := make(chan *http.Request, len(w))
	var caught sync.Map
	e.SetAPIFault(lab.APIFault{Match: func(r *http.Request) bool {
		marks := r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, "/pods/marked-0/status")
		deletes := r.Method == http.MethodDelete && strings.HasSuffix(r.URL.Path, "/pods/deleted-0")
		if sentBy(r, "controller") && (marks || deletes) {
			if _, again := caught.LoadOrStore(r.Method, true); !again {
				inFlight <- r
			}
			<-gate.Done()
		}
		return false
	}}, sleeper)
	// The other replica must not get there first.
	e.SetAPIFault(lab.APIFault{Status: http.StatusServiceUnavailable, Match: func(r *http.Request) bool {
		return sentBy(r, "controller") && r.Method != http.MethodGet
	}}, finisher)

	e.ok(e.Isolate(victim))
	e.until("the replica to be in mid-release", func() error {
		if len(inFlight) < len(w) {
			return fmt.Errorf("it has sent %d of %d requests", len(inFlight), len(w))
		}
		return nil
	})
	e.ok(sleeper.Signal(pid, syscall.SIGSTOP))
	e.ClearAPIFaults()
	for _, writer := range w {
		e.ordered(writer)
	}
	e.healAndSettle()
	e.Log("the node is readmitted")
	e.moveBack(victim, w...)
	e.untouched(w...)

	stale := []*http.Request{<-inFlight, <-inFlight}
	for _, r := range stale {
		if r.Context().Err() != nil {
			e.Fatalf("%s %s was withdrawn before it could arrive", r.Method, r.URL.Path)
		}
	}
	e.Log("the pods are back, and the stale requests arrive")
	open()
	for _, r := range stale {
		e.until(r.Method+" to be answered", func() error {
			if r.Context().Err() == nil {
				return fmt.Errorf("%s is in flight", r.URL.Path)
			}
			return nil
		})
	}
	e.Log("the replica wakes")
	woken := time.Now()
	e.ok(sleeper.Signal(pid, syscall.SIGCONT))
	e.until("the replica to be at work again", func() error {
		if at := e.scrape(sleeper, controllerPort, "picket_controller_contact_timestamp_seconds"); at <= float64(woken.Unix()) {
			return fmt.Errorf("its last contact was at %.0f", at)
		}
		return nil
	})
	// What it learned before it stalled, it could act on once its own grace is over.
	e.hold(grace + term + time.Second)
	e.oneEpisode(victim)
}

// replicaPID finds the process of the controller on the node.
func (e *env) replicaPID(n *lab.Node) int {
	e.Helper()
	processes := n.Processes()
	i := slices.IndexFunc(processes, func(p lab.Process) bool { return len(p.Args) > 1 && p.Args[1] == "controller" })
	if i < 0 {
		e.Fatalf("no controller runs on %s", n.Name)
	}
	return processes[i].PID
}

// moveBack deletes StatefulSets' pods, and waits until they write on the node that they prefer.
func (e *env) moveBack(n *lab.Node, writers ...*lab.Workload) {
	e.Helper()
	since := time.Now()
	for _, w := range writers {
		e.ok(e.Client.CoreV1().Pods(w.Namespace).Delete(e.ctx, w.First.Pod, metav1.DeleteOptions{}))
	}
	for _, w := range writers {
		_, err := w.Await(e.ctx, "a write on "+n.Name, func(r witness.Record) bool { return r.Time.After(since) && r.By.Node == n.Name })
		e.ok(err)
	}
}
