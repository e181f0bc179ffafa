package e2e

import (
	"crypto/ecdh"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() { register(scenario{name: "stolen-node", shape: three, run: stolenNode}) }

// hostile would clear a terminal, and start a line of its own.
const hostile = "marker\x1b[2J\ninjected\t\u202e"

// One node's token and keys are used against another, in a cluster of the least size.
func stolenNode(e *env) {
	victim, honest, stolen := e.node(1), e.node(2), e.node(3)
	w := e.writersOn(victim, honest)
	e.untouched(w...)
	e.unreleased(w...)
	e.noEvents("Fenced", "Revoked")

	e.unprivileged(stolen)
	e.step("its token")
	e.abuseToken(stolen, victim)
	e.step("its keys")
	shared, key := e.secretsOf(stolen)
	forgers := []*forger{e.forger(victim, shared), e.forger(honest, shared), e.forger(stolen, shared)}
	e.forgeGossip(key, forgers[0], forgers[1:])
	e.step("no key")
	e.knockWithoutKey(victim, honest, stolen)
	if got := e.events(victim); slices.Contains(got, "Partitioned") || slices.Contains(got, "Disarmed") {
		e.Errorf("%s has the Events %v", victim.Name, got)
	}
	e.textStaysText(stolen, victim)

	e.step("control: the same accusation with the victim's own key")
	_, key = e.secretsOf(victim)
	e.until("the victim to be tainted", func() error {
		for range 20 {
			accuse(victim, key, forgers[1:])
			e.hold(10 * time.Millisecond)
		}
		if got := e.events(victim); !slices.Contains(got, "Partitioned") {
			return fmt.Errorf("its Events are %v", got)
		}
		return nil
	})
}

// unprivileged demands that the agent has the capabilities of docs/security.md, and no other.
func (e *env) unprivileged(n *lab.Node) {
	const want = 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_IPC_LOCK | 1<<unix.CAP_KILL | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW |
		1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_SYS_NICE | 1<<unix.CAP_SYS_PTRACE
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", e.solePicket(n, "agent").PID))
	e.ok(err)
	for _, line := range []string{fmt.Sprintf("CapBnd:\t%016x\n", want), "Seccomp:\t2\n"} {
		if !strings.Contains(string(status), line) {
			e.Errorf("the agent's process lacks %q:\n%s", line, status)
		}
	}
}

// accuse tells the jurors, in the node's name, that it has fenced.
func accuse(n *lab.Node, key *ecdh.PrivateKey, jurors []*forger) {
	for _, f := range jurors {
		f.say(n.Name, netip.AddrPortFrom(n.IP(), gossipPort), key, "heartbeat",
			fmt.Sprintf(`"echo":{"epoch":%d,"sentNs":1},"named":true,"fence":"Isolated","suspectNs":600000000`, rand.Uint64()))
	}
}

// forgeGossip tries everything at once, for longer than MajorityLost takes.
func (e *env) forgeGossip(key *ecdh.PrivateKey, victim *forger, jurors []*forger) {
	ghosts := []string{"ghost-1", "ghost-2", "ghost-3", "ghost-4", hostile}
	for _, name := range ghosts {
		victim.invent(name, strings.Repeat("z", 255))
	}
	var echo json.RawMessage
	e.until("the victim to ask an invented member", func() error {
		if echo = victim.listen(100 * time.Millisecond); echo == nil {
			return io.ErrNoProgress
		}
		return nil
	})
	victim.envelope(hostile, victim.addr(), hostile)

	for end := time.Now().Add(2 * term); time.Now().Before(end); {
		for _, key := range []*ecdh.PrivateKey{nil, key} {
			accuse(victim.to, key, jurors)
			// The honest juror seems to have moved, and to have lost its votes. The ghosts want seats.
			honest := jurors[0].to.Name
			victim.say(honest, victim.addr(), key, "heartbeat", `"echo":{"epoch":1,"sentNs":1},"suspectNs":600000000`)
			for _, name := range append([]string{honest}, ghosts[:4]...) {
				victim.say(name, victim.addr(), key, "reply", fmt.Sprintf(`"juror":"forged","echo":%s,"granted":true`, echo))
			}
		}
		if next := victim.listen(40 * time.Millisecond); next != nil {
			echo = next
		}
	}
	status, err := product.ReadStatus(e.ctx, e.Cluster)
	e.ok(err)
	if got := status.Node(victim.to.Name); !got.Protected || !slices.Equal(got.Jury, []string{jurors[0].to.Name, jurors[1].to.Name}) {
		e.Errorf("under forged gossip the victim is %+v", got)
	}
	const refused = `picket_rejected_inputs_total{cause="unauthenticated",input="message"}`
	if got := e.scrape(jurors[0].to, agentPort, refused); got < 20 {
		e.Errorf("the honest juror has refused %v forgeries", got)
	}
	for _, name := range ghosts {
		victim.bury(name)
	}
}

// knockWithoutKey sends to every port of picket's what anyone on the network could.
func (e *env) knockWithoutKey(victim *lab.Node, jurors ...*lab.Node) {
	const counter = `picket_rejected_inputs_total{cause="undecryptable",input="message"}`
	_, key := e.secretsOf(victim)
	for _, juror := range jurors {
		before := e.scrape(juror, agentPort, counter)
		outsider := e.forger(juror, make([]byte, 32))
		for range 20 {
			accuse(victim, key, []*forger{outsider})
		}
		e.until(juror.Name+" to refuse what lacks the gossip key", func() error {
			if got := e.scrape(juror, agentPort, counter) - before; got < 20 {
				return fmt.Errorf("it has refused %v packets", got)
			}
			return nil
		})
	}
	ports := map[int]*lab.Node{agentPort: victim, controllerPort: e.controllerNodes()[0]}
	for port, n := range ports {
		for _, path := range []string{"/", "/status", "/journal", "/metrics", "/healthz", "/readyz", "/debug/pprof/"} {
			for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
				request, err := http.NewRequestWithContext(e.ctx, method, fmt.Sprintf("http://%s:%d%s", n.IP(), port, path), nil)
				e.ok(err)
				response, err := (&http.Transport{DialContext: e.Dial, DisableKeepAlives: true}).RoundTrip(request)
				e.ok(err)
				e.ok(response.Body.Close())
				if code := response.StatusCode; code != http.StatusMethodNotAllowed && code != http.StatusNotFound {
					e.Errorf("%s %s gave %d", method, request.URL, code)
				}
			}
		}
	}
}

// textStaysText has the stolen node write what it may: any text in its own Lease.
func (e *env) textStaysText(stolen, victim *lab.Node) {
	detail, err := json.Marshal(hostile)
	e.ok(err)
	var table, metrics string
	e.until("status to show the stolen node's text", func() error {
		err := editLease(e.ctx, e.clientOf(stolen), stolen.Name, nil, replace(`"state":"armed"`, `"state":"disarmed","reason":"a},b{","detail":`+string(detail)))
		table, _ = e.picket("status")
		if metrics = e.controllerMetrics(); !strings.Contains(table, "marker") || !strings.Contains(metrics, `reason="a},b{"`) {
			return fmt.Errorf("it shows %q, and the write gave %v", table, err) //nolint:errorlint // It may be nil.
		}
		return nil
	})
	logs, err := e.Client.CoreV1().Pods(product.Namespace).GetLogs(e.agentPodOn(victim).Name, &corev1.PodLogOptions{}).DoRaw(e.ctx)
	e.ok(err)
	for name, text := range map[string]string{"status": table, "the metrics": metrics, "the victim's log": string(logs)} {
		if strings.Contains(text, "\x1b") || strings.Contains(text, "\ninjected") {
			e.Errorf("hostile text is live in %s: %q", name, text)
		}
	}
}
