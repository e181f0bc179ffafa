package upstream

import (
	"context"
	"errors"
	"fmt"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

// credentials reads a downstream's kubeconfig, and says how to connect with it.
type credentials func(context.Context) (kubeconfig []byte, _ kube.Options, _ error)

func fromFile(path string) credentials {
	return func(context.Context) ([]byte, kube.Options, error) {
		data, err := os.ReadFile(path)
		return data, kube.Options{Kubeconfig: path}, err
	}
}

// source is where a MultiKueueCluster says that its kubeconfig is.
type source struct{ kind, location string }

func (m *manager) credentials(from source) credentials {
	if from.kind == "Path" {
		return fromFile(from.location)
	}
	return func(ctx context.Context) ([]byte, kube.Options, error) {
		if from.location == "" {
			return nil, kube.Options{}, errors.New("its MultiKueueCluster names no kubeconfig; picket cannot use a ClusterProfile")
		}
		namespace := m.config.MultiKueue.Namespace
		secret, err := m.client.Secrets(namespace).Get(ctx, from.location)
		if err != nil {
			return nil, kube.Options{}, fmt.Errorf("read its kubeconfig: %w", err)
		}
		cfg, err := selfContained(secret.Data["kubeconfig"])
		if err != nil {
			err = fmt.Errorf("key kubeconfig of Secret %s/%s: %w", namespace, from.location, err)
		}
		return secret.Data["kubeconfig"], kube.Options{Config: cfg}, err
	}
}

// selfContained refuses, as Kueue does, a kubeconfig that would run a program or
// read a file here: whoever writes the Secret must not get this pod's token by it.
func selfContained(kubeconfig []byte) (*rest.Config, error) {
	raw, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	for name, user := range raw.AuthInfos {
		if user.Exec != nil || user.AuthProvider != nil || user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "" {
			return nil, fmt.Errorf("user %q names a program or a file; put the token or certificate in the kubeconfig itself", name)
		}
	}
	for name, cluster := range raw.Clusters {
		if cluster.CertificateAuthority != "" {
			return nil, fmt.Errorf("cluster %q names a file; use certificate-authority-data", name)
		}
	}
	return clientcmd.NewDefaultClientConfig(*raw, &clientcmd.ConfigOverrides{}).ClientConfig()
}
