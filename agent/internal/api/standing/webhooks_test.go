package standing

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

// admission reads a cluster with one webhook, in which picket's namespace is own. The name of the
// webhook's Service says where its endpoints are. A pod of the namespace shop runs on b.
func admission(t *testing.T, spec, forbidden string) Admission {
	t.Helper()
	endpoints := map[string]string{
		"down":     `{nodeName: a, conditions: {ready: false}}`,
		"on-a":     `{nodeName: a}, {nodeName: a}, {nodeName: b, conditions: {ready: false}}`,
		"on-b":     `{nodeName: b}`,
		"spread":   `{nodeName: a}, {nodeName: b}`,
		"external": `{nodeName: a}, {}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var answer string
		switch resource := path.Base(r.URL.Path); resource {
		case forbidden:
			w.WriteHeader(http.StatusForbidden)
			return
		case "validatingwebhookconfigurations":
			answer = `{items: [{metadata: {name: policy}, webhooks: [{name: hook.example, ` + spec + `}]}]}`
		case "mutatingwebhookconfigurations":
			answer = `{}`
		case "namespaces":
			answer = `{items: [{metadata: {name: own, labels: {name: own}}}, {metadata: {name: shop, labels: {name: shop}}}]}`
		case "pods":
			answer = `{items: [{metadata: {namespace: shop, ownerReferences: [{kind: ReplicaSet, controller: true}]}, spec: {nodeName: b}},
				{metadata: {namespace: shop, ownerReferences: [{kind: DaemonSet, controller: true}]}, spec: {nodeName: a}}]}`
		case "endpointslices":
			answer = `{}`
			if _, service, _ := strings.Cut(r.URL.Query().Get("labelSelector"), "="); endpoints[service] != "" {
				answer = `{items: [{endpoints: [` + endpoints[service] + `]}]}`
			}
		case "alias":
			answer = `{spec: {type: ExternalName}}`
		default:
			w.WriteHeader(http.StatusNotFound)
			return
		}
		body, err := yaml.YAMLToJSON([]byte(answer))
		if err != nil {
			t.Error(err)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	}))
	defer server.Close()
	client, err := kube.New(kube.Options{Config: &rest.Config{Host: server.URL}})
	if err != nil {
		t.Fatal(err)
	}
	return readAdmission(t.Context(), client, "own", cluster(nil).Nodes)
}

func onWrites(operation, group, resource string) string {
	return fmt.Sprintf(`rules: [{operations: [%q], apiGroups: [%q], resources: [%q]}]`, operation, group, resource)
}

func servedBy(service string) string {
	return `, clientConfig: {service: {namespace: policy, name: ` + service + `}}`
}

func TestWhatAWebhookDoesToAFailover(t *testing.T) {
	const (
		others = `, namespaceSelector: {matchExpressions: [{key: name, operator: NotIn, values: [own]}]}`
		open   = `, failurePolicy: Ignore`
		silent = `^$`
	)
	leases, all := onWrites("UPDATE", "coordination.k8s.io", "leases"), onWrites("*", "*", "*/*")
	deletions, creations := onWrites("DELETE", "", "pods"), onWrites("CREATE", "", "pods")
	onA := servedBy("on-a")
	// Each pattern is for the nodes that are blocked, and then the sentence.
	for spec, want := range map[string]string{
		leases + onA:                             `^\[a\] hook.example fails closed on picket's Leases. It runs only on a,`,
		leases + servedBy("down"):                `^\[a b c\] .*no ready endpoint`,
		leases + servedBy("absent"):              `^\[a b c\] .*no ready endpoint`,
		leases + servedBy("spread"):              `^\[\] .*outlasts the loss of one node`,
		leases + servedBy("external"):            `^\[\] .*While it is down`,
		leases + servedBy("alias"):               `^\[\] .*While it is down`,
		leases + `, clientConfig: {url: remote}`: `^\[\] .*Leases`,
		leases + onA + others:                    silent,
		leases + onA + `, matchConditions: [{}]`: `^\[\] .*unless its matchConditions`,

		leases + onA + `, objectSelector: {matchLabels: {app: x}}`:                   silent,
		leases + onA + `, objectSelector: {matchLabels: {picket.dev/state: fenced}}`: `^\[a\] `,

		all + onA:                                `^\[a\] .*Leases, deleting pods, pods' status, tainting Nodes, Nodes' status and Events`,
		all + onA + open:                         `^\[\] .*fails open.*up to 10s`,
		all + onA + open + `, timeoutSeconds: 3`: `^\[\] .*up to 3s`,
		all + servedBy("spread") + open:          silent,
		all + servedBy("spread") + others:        silent,

		deletions + onA:                       `^\[a\] .*no pod is released`,
		deletions + onA + others:              `^\[\] .*deleting pods`,
		deletions + servedBy("on-b") + others: `^\[b\] `,
		deletions + servedBy("down") + others: `^\[b\] `,

		deletions + servedBy("down") + `, objectSelector: {matchLabels: {app: x}}`: `^\[\] `,

		onWrites("UPDATE", "", "*/status") + onA: `^\[a\] .*such as a Job's`,
		onWrites("UPDATE", "", "pods") + onA:     silent,
		onWrites("UPDATE", "", "nodes") + onA:    `^\[\] .*gets no taint`,
		onWrites("CREATE", "", "events") + onA:   `^\[\] .*the account of it is missing`,
		onWrites("*", "apps", "*") + onA:         silent,
		onWrites("*", "*", "pods/exec") + onA:    silent,
		creations + onA:                          `^\[\] .*no agent is replaced`,
		creations + onA + others:                 silent,

		`rules: [{operations: ["*"], apiGroups: ["*"], resources: ["*"], scope: Cluster}]` + onA: `^\[\] .*closed on tainting Nodes\.`,
	} {
		a := admission(t, spec, "")
		var got string
		for _, w := range a.Webhooks {
			got += fmt.Sprintf("%v %s\n", w.Blocks, w.Detail)
		}
		if !regexp.MustCompile(want).MatchString(got) || a.Count != 1 || len(a.Unread) > 0 {
			t.Errorf("%s\ngot %q and %v, want %s", spec, got, a.Unread, want)
		}
	}
}

func TestOnlyTheNodesThatAWebhookBlocksAreNotProtected(t *testing.T) {
	c := cluster(nil)
	c.Admission = admission(t, onWrites("*", "*", "*")+servedBy("on-a"), "")
	report := c.Report(noon)
	a := report.Node("a")
	if report.Protected || a.Reason != ReasonWebhook || !strings.Contains(a.Detail, "hook.example") || !report.Node("b").Protected {
		t.Errorf("got %+v", report)
	}
	if len(report.Webhooks) != 1 || report.Webhooks[0].Edit() != "edit validatingwebhookconfiguration policy" {
		t.Errorf("the report's webhooks are %+v", report.Webhooks)
	}
}

func TestWhatMayNotBeReadIsNotHeldAgainstANode(t *testing.T) {
	spec := onWrites("DELETE", "", "pods") + servedBy("on-b") + `, namespaceSelector: {matchLabels: {name: shop}}`
	for _, forbidden := range []string{"validatingwebhookconfigurations", "endpointslices", "namespaces", "pods"} {
		c := cluster(nil)
		c.Admission = admission(t, spec, forbidden)
		if unread := c.Admission.Unread; !c.Report(noon).Protected || len(unread) != 1 || kube.Classify(unread[0]) != kube.Refused {
			t.Errorf("without %s: %+v", forbidden, c.Admission)
		}
	}
}
