package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/test/internal/host"
	"github.com/picket-dev/picket/test/internal/network"
)

const benchName = "bench"

// AdminKubeconfig is an administrator's, for [Cluster.Command] and for programs on a server.
const AdminKubeconfig = stateDir + "/admin.kubeconfig"

// bench is where the lab itself stands: in the switch's namespace, beyond any
// cut. Its clients, the controller-manager and the scheduler all use the
// best-connected apiserver, and are moved when another becomes better.
type bench struct {
	host        *host.Host
	listener    net.Listener
	controllers map[string]*host.Daemon

	mu     sync.Mutex
	server *Node
	conns  []net.Conn
}

func (c *Cluster) startBench() (err error) {
	b := &bench{server: c.servers[0], controllers: map[string]*host.Daemon{}}
	if b.listener, err = c.net.Listen(localAPI); err != nil {
		return err
	}
	if b.host, err = host.Boot(c.site.spec(benchName, string(uuid.NewUUID()), c.net.Path())); err != nil {
		return errors.Join(err, b.listener.Close())
	}
	c.bench = b
	go b.relay()
	c.REST = &rest.Config{
		Host:            "https://" + localAPI,
		BearerToken:     c.creds.tokens[adminUser],
		TLSClientConfig: rest.TLSClientConfig{CAData: c.creds.certPEM},
		Dial:            func(ctx context.Context, _, _ string) (net.Conn, error) { return b.dial(ctx) },
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	if c.Client, err = kubernetes.NewForConfig(c.REST); err != nil {
		return err
	}
	return c.creds.writeKubeconfig(AdminKubeconfig, adminUser, localAPI)
}

func (c *Cluster) startControllers() (err error) {
	accounts := fmt.Sprint("--use-service-account-credentials=", c.config.ControllerAccounts)
	for name, flags := range map[string][]string{
		"kube-controller-manager": {"--root-ca-file=" + certFile, "--service-account-private-key-file=" + keyFile, "--flex-volume-plugin-dir=/var/lib/flexvolume", accounts},
		"kube-scheduler":          nil,
	} {
		argv := []string{name, "--kubeconfig=" + AdminKubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=100", "--kube-api-burst=200"}
		if c.bench.controllers[name], err = c.bench.host.Spawn(name, append(argv, flags...)...); err != nil {
			return err
		}
	}
	return nil
}

// chooseServer keeps the bench on the ready apiserver whose etcd reaches the most others.
func (c *Cluster) chooseServer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	score := func(n *Node) (reached int) {
		for _, peer := range c.servers {
			cut := c.faults.Cut[network.Link{From: n.Name, To: peer.Name}] || c.faults.Cut[network.Link{From: peer.Name, To: n.Name}]
			if n.apiReady.Load() && peer.net.Load() != nil && !cut {
				reached++
			}
		}
		return reached
	}
	b := c.bench
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, n := range c.servers {
		if score(n) > score(b.server) {
			b.server = n
			b.dropConns()
		}
	}
}

func (b *bench) dial(ctx context.Context) (net.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	conn, err := b.server.dial(ctx, "tcp", localAPI)
	if err == nil {
		b.conns = append(b.conns, conn)
	}
	return conn, err
}

func (b *bench) dropConns() {
	for _, conn := range b.conns {
		_ = conn.Close()
	}
	b.conns = nil
}

func (b *bench) relay() {
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	for {
		client, err := b.listener.Accept()
		if err != nil {
			return
		}
		server, err := b.dial(context.Background())
		if err != nil {
			_ = client.Close()
			continue
		}
		go pipe(client, server)
		go pipe(server, client)
	}
}

func (b *bench) close() error {
	b.mu.Lock()
	b.dropConns()
	b.mu.Unlock()
	return errors.Join(b.listener.Close(), b.host.Kill())
}

// Command prepares a program of the machine to run with an administrator's
// KUBECONFIG, from where it reaches every host and pod whatever is cut.
func (c *Cluster) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.site.program("nodeinit"), append([]string{"net", c.net.Path(), program}, args...)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+AdminKubeconfig, "KUBECACHEDIR="+stateDir+"/kubectl",
		"PATH="+binDir+":"+os.Getenv("PATH"), "NO_PROXY=*")
	return cmd
}

// Kubectl runs kubectl and returns its standard output.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	return c.kubectl(ctx, nil, args...)
}

// Apply applies a manifest of any number of documents with kubectl.
func (c *Cluster) Apply(ctx context.Context, manifest []byte) error {
	_, err := c.kubectl(ctx, manifest, "apply", "-f", "-")
	return err
}

func (c *Cluster) kubectl(ctx context.Context, stdin []byte, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := c.Command(ctx, "kubectl", args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}

// Dial connects to the address of a host or a pod, whatever is cut. It fits http.Transport.DialContext.
func (c *Cluster) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	return c.net.Dial(ctx, network, addr)
}
