// Package credential issues the kubeconfig of an agent or a controller that runs
// outside a pod.
package credential

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

// Account is the ServiceAccount of one of picket's parts.
type Account string

// The chart's ServiceAccounts.
const (
	Agent      Account = "picket-agent"
	Controller Account = "picket-controller"
)

const (
	// minLifetime is the apiserver's own limit.
	minLifetime = 10 * time.Minute
	// clockSlack is how far this machine's clock may be from the apiserver's.
	clockSlack = 5 * time.Minute
)

// Request says whom a kubeconfig is for.
type Request struct {
	Namespace, Node string
	Account         Account
	Lifetime        time.Duration
	// Server is the apiserver's URL as the node reaches it. Empty means the client's own.
	Server string
}

// Check objects to a request that no cluster would grant.
func (r Request) Check() error {
	if r.Lifetime < minLifetime {
		return fmt.Errorf("--duration is %v, and Kubernetes issues no token for less than %v", r.Lifetime, minLifetime)
	}
	if u, err := url.Parse(r.Server); r.Server != "" && (err != nil || u.Scheme != "https" || u.Hostname() == "") {
		return fmt.Errorf("--server is %q, and must look like https://HOST:6443", r.Server)
	}
	return nil
}

// Issued is a kubeconfig, and what its owner should know about it.
type Issued struct {
	Kubeconfig []byte
	Expires    time.Time
	Warnings   []string
}

// Issue makes a kubeconfig with the rights of the part's pods on that node. It
// stores nothing in the cluster, and leaves earlier ones valid.
func Issue(ctx context.Context, client *kube.Client, r Request) (Issued, error) {
	cluster, err := client.Cluster()
	if err != nil {
		return Issued{}, err
	}
	node, err := client.Nodes().Get(ctx, r.Node)
	if apierrors.IsNotFound(err) {
		return Issued{}, fmt.Errorf("there is no Node %q: it must join the cluster first", r.Node)
	} else if err != nil {
		return Issued{}, fmt.Errorf("read the Node %q: %w", r.Node, err)
	}
	token, err := client.NodeToken(ctx, r.Namespace, string(r.Account), node, r.Lifetime)
	if apierrors.IsNotFound(err) {
		return Issued{}, fmt.Errorf("there is no ServiceAccount %s in %s: install the chart or the manifest first", r.Account, r.Namespace)
	} else if err != nil {
		return Issued{}, fmt.Errorf("ask for a token of %s that is bound to the Node: %w", r.Account, err)
	}

	issued := Issued{Expires: token.Expires.Time}
	if granted := time.Until(issued.Expires); granted < r.Lifetime-clockSlack {
		issued.Warnings = append(issued.Warnings, fmt.Sprintf("the apiserver has cut the token's life to %v", granted.Round(time.Minute)))
	}
	if r.Server != "" {
		cluster.Server, cluster.TLSServerName = r.Server, ""
	} else if loopback(cluster.Server) {
		issued.Warnings = append(issued.Warnings, fmt.Sprintf("the server is %s; unless %s has an apiserver there, set --server", cluster.Server, r.Node))
	}
	const name = "picket"
	issued.Kubeconfig, err = clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{string(r.Account): {Token: token.Value}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: string(r.Account), Namespace: r.Namespace}},
		CurrentContext: name,
	})
	return issued, err
}

func loopback(server string) bool {
	u, err := url.Parse(server)
	return err == nil && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}
