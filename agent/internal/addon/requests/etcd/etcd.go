// Package etcd asks the member of etcd on this machine how it is.
//
// It encodes its three gRPC calls by hand, to save memory. etcd's own types register
// themselves when a process starts, and the agent and the guard are this same binary.
// With go.etcd.io/etcd/api/v3 v3.7.4, an idle process had 1.1 MiB more resident, of which
// 0.45 MiB was anonymous and cannot be shed, and the binary was 0.8 MiB larger. A node
// has 40 MiB for both processes, and uses nearly all of it.
//
// The JSON gateway is no alternative: k3s and RKE2 do not serve it on the client port.
package etcd

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// Timeout is how long a member has to show that it is healthy.
	Timeout    = 3 * time.Second
	maxProblem = 200
)

// Examine returns the health of the member, whose files are under hostRoot. It changes nothing in etcd.
func Examine(ctx context.Context, cfg config.Etcd, hostRoot string) core.EtcdAnswer {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	endpoint, err := url.Parse(cfg.Endpoint)
	if err != nil {
		return problem(core.EtcdUnknown, err.Error())
	}
	// gRPC would report a closed port and a bad certificate alike.
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", endpoint.Host)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return problem(core.EtcdDown, "nothing listens on "+endpoint.Host)
	}
	if err != nil {
		return problem(core.EtcdUnknown, err.Error())
	}
	_ = socket.Close() // Nothing was sent.

	transport, err := transportFor(endpoint, cfg, hostRoot)
	if err != nil {
		return problem(core.EtcdUnknown, err.Error())
	}
	conn, err := grpc.NewClient("passthrough:///"+endpoint.Host, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	if err != nil {
		return problem(core.EtcdUnknown, err.Error())
	}
	defer func() { _ = conn.Close() }()
	return examine(ctx, conn)
}

func examine(ctx context.Context, conn *grpc.ClientConn) core.EtcdAnswer {
	self, err := askStatus(ctx, conn)
	switch {
	case err != nil:
		return failure(err, codes.DeadlineExceeded)
	case self.learner:
		return core.EtcdAnswer{Health: core.EtcdLearning}
	case len(self.errors) > 0:
		return problem(core.EtcdDown, strings.Join(self.errors, "; "))
	}
	// The list is read last, so it is no older than the read that the quorum confirmed.
	var voters []uint64
	if err = readLinearizably(ctx, conn); err == nil {
		voters, err = listVoters(ctx, conn)
	}
	switch {
	case err != nil:
		return failure(err, codes.DeadlineExceeded, codes.Unavailable)
	case !slices.Contains(voters, self.member):
		return problem(core.EtcdDown, "it is not among the members")
	}
	slices.Sort(voters)
	digest := sha256.Sum256(fmt.Append(nil, self.cluster, voters))
	return core.EtcdAnswer{
		Health: core.EtcdVoting, Member: strconv.FormatUint(self.member, 16), Voters: len(voters), Membership: fmt.Sprintf("%x", digest[:8]),
	}
}

// failure blames the member for the given codes only. Any other may be picket's own trouble.
func failure(err error, down ...codes.Code) core.EtcdAnswer {
	s := status.Convert(err)
	// The member is told the deadline too. If it notices first, etcd 3.4 says so with no code.
	if s.Code() == codes.Unknown && s.Message() == context.DeadlineExceeded.Error() {
		s = status.FromContextError(context.DeadlineExceeded)
	}
	switch {
	case !slices.Contains(down, s.Code()):
		return problem(core.EtcdUnknown, s.Message())
	case s.Code() == codes.DeadlineExceeded:
		return problem(core.EtcdDown, fmt.Sprintf("it has served no read in %v", Timeout))
	}
	return problem(core.EtcdDown, s.Message())
}

func problem(health core.EtcdHealth, text string) core.EtcdAnswer {
	return core.EtcdAnswer{Health: health, Problem: strings.ToValidUTF8(text[:min(len(text), maxProblem)], "")}
}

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
