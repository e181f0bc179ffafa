package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

const (
	linkTerm = 10 * time.Second
	// extenderIP is that of picket link's Service.
	extenderIP  = "10.96.0.60"
	linkedLabel = "picket.dev/linked"
)

// federated is an upstream cluster with two downstreams. It has no picket until a
// scenario asks for it, so the control runs, which are registered first, go without.
// Those that need Kueue are soaks, because it takes many minutes to build.
var federated = &shape{name: "federated", config: lab.Config{Nodes: 1}, install: startFederation}

func init() {
	register(
		scenario{name: "partition-store-lost-control", shape: federated, run: partitionStoreLostControl, soak: true},
		scenario{name: "worker-cluster-lost-control", shape: federated, run: workerClusterLostControl, build: buildKueue, soak: true},
		scenario{name: "worker-cluster-lost", shape: federated, run: workerClusterLost, build: buildKueue, soak: true},
		scenario{name: "partition-store-lost", shape: federated, run: partitionStoreLost, soak: true},
		scenario{name: "link-outage", shape: federated, run: linkOutage, build: buildKueue, soak: true, spoils: true},
	)
}

// federation is what the living cluster of that shape has been given.
var federation federationState

type federationState struct {
	downstreams   [2]*downstream
	picket, kueue bool
}

type downstream struct {
	*lab.Neighbour
	name string
	// kubeconfig is the upstream's, for this cluster.
	kubeconfig string
}

// upstreamIdentity has the rights that a MultiKueue manager needs for Jobs.
const upstreamIdentity = `---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: upstream, namespace: default}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: upstream}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads, workloads/status], verbs: [create, delete, get, list, watch, patch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: upstream}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: upstream}
subjects: [{kind: ServiceAccount, name: upstream, namespace: default}]
`

func startFederation(e *env) {
	federation = federationState{}
	var group errgroup.Group
	for i := range federation.downstreams {
		group.Go(func() error {
			n, err := e.StartNeighbour(e.ctx, fmt.Sprintf("node-2%d", i+1))
			if err != nil {
				return err
			}
			d := &downstream{Neighbour: n, name: fmt.Sprintf("down-%d", i+1)}
			federation.downstreams[i] = d
			if err := applyTo(e.ctx, d, upstreamIdentity); err != nil {
				return err
			}
			token, err := d.Client.CoreV1().ServiceAccounts("default").CreateToken(e.ctx, "upstream", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
			if err == nil {
				d.kubeconfig, err = d.Kubeconfig(token.Status.Token)
			}
			return err
		})
	}
	e.ok(group.Wait())
}

// anyCluster is the upstream or a downstream.
type anyCluster interface {
	Kubectl(context.Context, ...string) (string, error)
}

// sharedFile writes a file that every host sees.
func sharedFile(content string) (string, error) {
	file, err := os.CreateTemp(lab.WitnessDir, "*.yaml")
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(content)
	return file.Name(), errors.Join(err, file.Close())
}

func applyTo(ctx context.Context, c anyCluster, manifest string) error {
	file, err := sharedFile(manifest)
	if err == nil {
		_, err = c.Kubectl(ctx, "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", file)
	}
	return err
}

func (e *env) secret(namespace, name string, files map[string]string) {
	e.Helper()
	args := []string{"create", "secret", "generic", name, "--namespace=" + namespace}
	for key, path := range files {
		args = append(args, "--from-file="+key+"="+path)
	}
	e.kubectl(args...)
}

const downstreamValues = `
config:
  profile: fast
  link: {selector: ` + linkedLabel + `}
controller: {replicas: 1}
link:
  upstreams: [{kind: ServiceAccount, name: upstream, namespace: default}]
`

const upstreamValues = `
config:
  profile: fast
  link:
    term: %v
    margin: 2s
    %s
    partitions:
      - {name: down-1, kubeconfig: /etc/picket-link/down-1}
      - {name: down-2, kubeconfig: /etc/picket-link/down-2}
controller: {replicas: 1}
link: {kubeconfigSecret: partitions, clusterIP: ` + extenderIP + `}
`

// installLink installs the chart in all three clusters, and waits until every link is up.
func (e *env) installLink() {
	e.Helper()
	f, links, multiKueue := &federation, 2, ""
	if f.kueue {
		links, multiKueue = 4, fmt.Sprintf("multiKueue: {workerLostTimeout: %v}", workerLostTimeout)
	}
	var group errgroup.Group
	install := func(to anyCluster, images *lab.Cluster, values string) {
		group.Go(func() error {
			manifest, err := product.Render(e.ctx, values)
			if err == nil && !f.picket {
				err = product.Load(e.ctx, images)
			}
			if err != nil {
				return err
			}
			return applyTo(e.ctx, to, string(manifest))
		})
	}
	install(e.Cluster, e.Cluster, fmt.Sprintf(upstreamValues, linkTerm, multiKueue))
	// The upstream's load visits the downstreams' hosts too, so theirs come after it.
	e.ok(group.Wait())
	if !f.picket {
		e.secret(product.Namespace, "partitions", map[string]string{"down-1": f.downstreams[0].kubeconfig, "down-2": f.downstreams[1].kubeconfig})
		for _, d := range f.downstreams {
			install(d, d.Cluster, downstreamValues)
		}
	}
	e.ok(group.Wait())
	f.picket = true
	e.awaitLinks("every link to be up", func(s linkStatus) bool { return s.Up && len(s.Links) == links })
	_, err := e.WaitPods(e.ctx, product.Namespace, linkPods, 2)
	e.ok(err)
	// Only a manager renews the Lease that agents read.
	lapsed := map[bool]string{true: "0", false: "1"}[f.kueue]
	for _, d := range f.downstreams {
		e.awaitMetric(d.Host, "picket_link_lapsed "+lapsed)
	}
	e.step("picket is installed")
}

const linkPods = "app.kubernetes.io/component=link"

func (e *env) withoutPicket() {
	e.Helper()
	if federation.picket {
		e.Fatal("a control run came after picket was installed")
	}
}

// linkStatus is the output of `picket link status -o json`.
type linkStatus struct {
	Up    bool
	Links []struct {
		Name, Kind, Error string
		Up                bool
	}
}

// onlyDown reports whether exactly the links to d are down.
func (s linkStatus) onlyDown(d *downstream) bool {
	for _, l := range s.Links {
		if l.Up == (l.Name == d.name) {
			return false
		}
	}
	return !s.Up
}

func (e *env) awaitLinks(what string, match func(linkStatus) bool) {
	e.Helper()
	e.until(what, func() error {
		out, code := e.picket("link", "status", "-o", "json")
		var status linkStatus
		if err := json.NewDecoder(strings.NewReader(out)).Decode(&status); err != nil || !match(status) {
			time.Sleep(300 * time.Millisecond)
			return errors.New(out)
		}
		if status.Up != (code == 0) {
			return lab.Fatal(fmt.Errorf("picket link status exited with %d on %s", code, out))
		}
		return nil
	})
}

// describeFederation logs, after a failure, what the lab's dump leaves out. Defer it.
func (e *env) describeFederation() {
	if !e.Failed() {
		return
	}
	queries := []string{"get pods -A -o wide", "events -A", "get lease picket-link --namespace=" + product.Namespace + " -o jsonpath={.metadata.annotations}"}
	if federation.kueue {
		queries = append(queries, "get jobs,workloads -A -o jsonpath={.items[*].status}")
	}
	for name, c := range map[string]anyCluster{"upstream": e.Cluster, "down-1": federation.downstreams[0], "down-2": federation.downstreams[1]} {
		for _, query := range queries {
			ctx, cancel := context.WithTimeout(e.ctx, 5*time.Second)
			out, err := c.Kubectl(ctx, strings.Fields(query)...)
			cancel()
			e.Logf("%s: %s: %v\n%s", name, query, err, out)
		}
	}
}
