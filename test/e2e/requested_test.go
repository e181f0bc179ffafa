package e2e

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// threeServers is three nodes that run etcd and an apiserver, and the worker node-4.
var threeServers = &shape{
	name: "three-servers", config: lab.Config{Nodes: 4, Servers: 3, EagerKubelets: true}, settled: (*env).settled,
	install: func(e *env) {
		e.ok(product.InstallChart(e.ctx, e.Cluster, `config:
  profile: fast
  requests: {allowReboot: true, etcd: {endpoint: "http://127.0.0.1:2379"}}`))
		e.installHealthCheck()
		e.settled()
	},
}

func init() { register(scenario{name: "requested", shape: threeServers, run: requested, soak: true}) }

func requested(e *env) {
	// Anyone who may annotate a Node can ring its agent, and that must do nothing.
	e.kubectl("annotate", "node", "node-1", "picket.dev/requested=stray", `picket.dev/etcd-question=not "a" token`)
	e.neverAccused(e.node(1))

	requestedWorker(e)
	requestedServers(e)
	requestedWithoutQuorum(e)

	e.finally(func() {
		e.wantVerdict(e.node(1), 0, "WithinBudget")
		e.awaitEmptyLedger()
		admitted := 0.0
		for _, n := range e.controllerNodes() {
			admitted += e.scrape(n, controllerPort, `picket_fence_request_events_total{event="RequestAdmitted"}`)
		}
		if admitted != 3 {
			e.Errorf("the replicas admitted %v requests between them, want 3", admitted)
		}
		e.kubectl("annotate", "node", "node-1", "picket.dev/requested-")
	})
}

// A health checker has the worker fenced, and withdraws its request.
func requestedWorker(e *env) {
	worker := e.node(4)
	writers := e.writers(lab.Writer{Name: "writer", On: worker, Kind: lab.StatefulSet}, lab.Writer{Name: "bare", On: worker, Kind: lab.BarePod})
	e.expectEvents(worker, "RequestAdmitted", "Fenced", "Revoked", "RequestSucceeded", "RequestWithdrawn", "Readmitted")

	revocation := e.withholdWrites("/leases/" + worker.Name)
	e.remediate(worker)
	revocation()
	e.awaitRequest(worker, "Succeeded", metav1.ConditionUnknown, "Fencing", "waiting to be revoked")
	e.step("the worker has fenced, and the request is Unknown while the revocation is refused")
	// Until they are labelled the servers are workers too, and the one place is taken.
	e.wantVerdict(e.node(2), 1, "BudgetSpent")
	e.labelServers()

	e.ClearAPIFaults()
	e.awaitRequest(worker, "Succeeded", metav1.ConditionTrue, "Revoked", "")
	e.movedTo(writers[0], e.others(worker))
	e.awaitPartitioned(worker, "Requested")
	e.awaitRenewed(corev1.NamespaceNodeLease, time.Now(), worker)
	e.ok(worker.WaitReady(e.ctx))
	e.awaitStopped(writers[1])
	e.awaitRecord(worker, "still revoked", func(r leaseRecord) bool { return r.State == "revoked" })
	e.step("its writer has moved, and it is held and Ready")

	e.asHealthCheck("delete", "fencerequest", worker.Name)
	e.finally(func() { e.awaitResumed(writers[1]) })
}

// Of two requests for servers that are made at once, one proceeds, and then the other.
func requestedServers(e *env) {
	first, second := e.node(2), e.node(3)
	e.controlPlaneStays(func() {
		e.remediate(first, second)
		e.until("a request for a server to succeed", func() error {
			if first, second = second, first; e.requestCondition(first, "Succeeded").Status != metav1.ConditionTrue {
				return fmt.Errorf("that for %s is %+v", first.Name, e.requestCondition(first, "Succeeded"))
			}
			return nil
		})
		e.awaitRequest(second, "Succeeded", metav1.ConditionUnknown, "ControlPlaneBusy", first.Name)
		e.wantVerdict(second, 1, "ControlPlaneBusy")
		e.wantNeverFenced(second)
		e.step(first.Name + " is fenced, and " + second.Name + " waits")

		if out := e.mustPicket("unfence", first.Name); !strings.Contains(out, "NodeHealthCheck/") {
			e.Errorf("unfence did not name the request's owner: %s", out)
		}
		if out := e.mustPicket("fence", second.Name, "--wait", "--timeout=1m", "-o", "json"); !strings.Contains(out, `"reason": "Revoked"`) {
			e.Errorf("fence --wait printed %s", out)
		}
		if taints := e.object(first).Spec.Taints; len(taints) > 0 {
			e.Errorf("%s had its turn while %s had the taints %v", second.Name, first.Name, taints)
		}
		e.mustPicket("unfence", second.Name)
		e.until(second.Name+" to be readmitted", func() error { return e.leftovers(second) })
		e.step(second.Name + " has had its turn")
	})
}

// With one member of etcd down, a request for another waits. It does so even if a replica
// found room for it while all were well, and that write has only now arrived.
func requestedWithoutQuorum(e *env) {
	// node-1 serves the worker's kubelet, and a follower is lost without an election.
	target, down := e.node(1), e.node(3)
	if e.etcdLeader() == down {
		down = e.node(2)
	}
	admission := e.withholdWrites("/configmaps/" + ledgerName)
	e.mustPicket("fence", target.Name)
	deliver := admission()
	down.Stop(lab.APIServer)
	down.Stop(lab.Etcd)
	e.awaitRequest(target, "Succeeded", metav1.ConditionUnknown, "QuorumAtRisk", "the member on "+down.Name+" is down")
	deliver()
	if ledger := e.ledger(); !strings.Contains(ledger, target.Name) {
		e.Fatalf("the late write took no slot: %s", ledger)
	}
	e.ClearAPIFaults()
	e.awaitEmptyLedger()
	e.wantNeverFenced(target)
	e.wantVerdict(target, 1, "QuorumAtRisk")
	e.wantVerdict(down, 0, "WithinBudget")
	e.kubectl("--namespace", e.ns.Name, "create", "configmap", "still-writable")
	e.expectEvents(target, "RequestWaiting", "RequestFailed")
	e.step("with " + down.Name + " down, the request for " + target.Name + " waits")

	// The request ends here, so the return of the member must not set it off.
	e.asHealthCheck("annotate", "fencerequest", target.Name, "remediation.medik8s.io/nhc-timed-out="+time.Now().Format(time.RFC3339))
	e.awaitRequest(target, "Succeeded", metav1.ConditionFalse, "TimedOut", "")
	if out, code := e.picket("fence", target.Name); code != 1 {
		e.Errorf("fence exited with %d on a request that has failed: %s", code, out)
	}
	e.finally(func() { e.mustPicket("unfence", target.Name) })
}
