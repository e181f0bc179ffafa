package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/picket-dev/picket/agent/internal/config"
)

type files struct{ dir, ca, cert, key string }

// usual is where kubeadm, k3s and RKE2 keep a client certificate for etcd.
var usual = []files{
	{"/etc/kubernetes/pki/etcd", "ca.crt", "healthcheck-client.crt", "healthcheck-client.key"},
	{"/var/lib/rancher/k3s/server/tls/etcd", "server-ca.crt", "client.crt", "client.key"},
	{"/var/lib/rancher/rke2/server/tls/etcd", "server-ca.crt", "client.crt", "client.key"},
}

// transportFor reads the files on each call, so a renewed certificate needs no restart.
func transportFor(endpoint *url.URL, cfg config.Etcd, hostRoot string) (credentials.TransportCredentials, error) {
	if endpoint.Scheme == "http" {
		return insecure.NewCredentials(), nil
	}
	if cfg.CAFile != "" {
		return files{"/", cfg.CAFile, cfg.CertFile, cfg.KeyFile}.load(hostRoot)
	}
	for _, f := range usual {
		if _, err := os.Stat(filepath.Join(hostRoot, f.dir, f.cert)); err == nil {
			return f.load(hostRoot)
		}
	}
	return nil, errors.New("found no client certificate: set caFile, certFile and keyFile under requests.etcd")
}

func (f files) load(hostRoot string) (credentials.TransportCredentials, error) {
	path := func(name string) string { return filepath.Join(hostRoot, f.dir, name) }
	pair, err := tls.LoadX509KeyPair(path(f.cert), path(f.key))
	if err != nil {
		return nil, fmt.Errorf("client certificate: %w", err)
	}
	ca, err := os.ReadFile(path(f.ca))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", filepath.Join(f.dir, f.ca))
	}
	return credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, MinVersion: tls.VersionTLS12}), nil
}
