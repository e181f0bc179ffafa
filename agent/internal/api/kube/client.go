// Package kube is the Kubernetes API client of the agent, the controller and the CLI.
//
// It differs from a stock client where a partition would hurt. It dials every apiserver by its own
// address, turns to the others when one fails or keeps silent, and never throttles or sleeps. One
// call may therefore reach several apiservers: make only conditional or idempotent writes.
//
// It leaves out client-go's clientset and informers, which link every API group into the binary.
package kube

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

// Options configures a Client.
type Options struct {
	// Kubeconfig is the path of a kubeconfig file. If empty, the client takes the first of
	// $KUBECONFIG, the pod's service account and ~/.kube/config.
	Kubeconfig string
	// Context names one of the kubeconfig's contexts. Empty means the current one.
	Context string
	// Config, if set, is used instead of any file.
	Config *rest.Config
	// Servers are more apiserver addresses (host:port): configured, or saved from an earlier run.
	Servers []string
	// Direct makes Run discover every apiserver's own address.
	Direct bool
	// Patience is how long one apiserver may keep silent before the others are tried as well.
	// Zero means two seconds.
	Patience  time.Duration
	UserAgent string
	Logger    *slog.Logger
}

// Client talks to one cluster. It is safe for concurrent use.
type Client struct {
	core, coordination, discovery *rest.RESTClient

	config *rest.Config
	http   *http.Client
	params runtime.ParameterCodec
	pool   *pool
	direct bool
	log    *slog.Logger
}

// klog's logger is global, and unsafe to set once it is in use.
var routeKlog sync.Once

// New builds a client without touching the network. The first Logger that a process passes also
// receives client-go's own output.
func New(o Options) (*Client, error) {
	log := slog.New(slog.DiscardHandler)
	if o.Logger != nil {
		log = o.Logger
		routeKlog.Do(func() { klog.SetSlogLogger(log.With("library", "client-go")) })
	}
	if o.Patience < 0 {
		return nil, fmt.Errorf("patience %v is negative", o.Patience)
	}
	cfg, err := o.restConfig()
	if err != nil {
		return nil, fmt.Errorf("load Kubernetes credentials: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme), discoveryv1.AddToScheme(scheme)); err != nil {
		return nil, fmt.Errorf("register API types: %w", err)
	}
	cfg.UserAgent = cmp.Or(o.UserAgent, "picket")
	cfg.QPS = -1
	cfg.ContentType = runtime.ContentTypeProtobuf
	cfg.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()

	p, err := newPool(cfg, o.Servers, cmp.Or(o.Patience, 2*time.Second), log)
	if err != nil {
		return nil, err
	}
	authenticated, err := rest.HTTPWrappersForConfig(cfg, p)
	if err != nil {
		return nil, fmt.Errorf("set up authentication: %w", err)
	}
	// Over plain HTTP nothing would prove that a discovered address is an apiserver.
	c := &Client{
		config: cfg, http: &http.Client{Transport: authenticated}, params: runtime.NewParameterCodec(scheme),
		pool: p, direct: o.Direct && p.scheme == "https", log: log,
	}
	var errs [3]error
	c.core, errs[0] = c.group(*cfg, corev1.SchemeGroupVersion)
	c.coordination, errs[1] = c.group(*cfg, coordinationv1.SchemeGroupVersion)
	c.discovery, errs[2] = c.group(*cfg, discoveryv1.SchemeGroupVersion)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, fmt.Errorf("build API client: %w", err)
	}
	return c, nil
}

func (c *Client) group(cfg rest.Config, version schema.GroupVersion) (*rest.RESTClient, error) {
	cfg.APIPath, cfg.GroupVersion = "/apis", &version
	if version.Group == "" {
		cfg.APIPath = "/api"
	}
	return rest.RESTClientForConfigAndClient(&cfg, c.http)
}

func (o Options) restConfig() (*rest.Config, error) {
	if o.Config != nil {
		return rest.CopyConfig(o.Config), nil
	}
	if o.Kubeconfig == "" && o.Context == "" && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		if cfg, err := rest.InClusterConfig(); !errors.Is(err, rest.ErrNotInCluster) {
			return cfg, err
		}
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.Kubeconfig
	rules.MigrationRules = nil
	cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: o.Context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("found no cluster: set KUBECONFIG, or run in a pod with a service account")
	}
	return cfg, err
}
