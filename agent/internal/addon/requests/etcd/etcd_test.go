package etcd

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/test/programs"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newHost returns a root folder with a certificate where kubeadm keeps etcd's.
func newHost(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ok(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "etcd"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	ok(t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	ok(t, err)
	root := t.TempDir()
	ok(t, os.MkdirAll(pki(root, ""), 0o700))
	for name, block := range map[string]*pem.Block{
		"ca.crt": {Type: "CERTIFICATE", Bytes: cert}, "healthcheck-client.crt": {Type: "CERTIFICATE", Bytes: cert},
		"healthcheck-client.key": {Type: "EC PRIVATE KEY", Bytes: keyDER},
	} {
		ok(t, os.WriteFile(pki(root, name), pem.EncodeToMemory(block), 0o600))
	}
	return root
}

func pki(root, name string) string { return filepath.Join(root, "etc/kubernetes/pki/etcd", name) }

// member is a real etcd on loopback, which demands a client certificate.
type member struct {
	name, root, peer string
	cfg              config.Etcd
}

func newMember(t *testing.T, name, root string) member {
	var addresses [2]string
	for i := range addresses {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		ok(t, err)
		defer func() { _ = l.Close() }()
		addresses[i] = l.Addr().String()
	}
	return member{name, root, "http://" + addresses[0], config.Etcd{Endpoint: "https://" + addresses[1]}}
}

func (m member) start(t *testing.T, state string, cluster ...member) (stop func()) {
	program, err := programs.Path(t.Context(), "etcd")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	ok(t, err)
	var peers []string
	for _, other := range cluster {
		peers = append(peers, other.name+"="+other.peer)
	}
	cmd := exec.Command(program, "--name="+m.name, "--data-dir="+t.TempDir(), "--unsafe-no-fsync", "--strict-reconfig-check=false",
		"--listen-peer-urls="+m.peer, "--initial-advertise-peer-urls="+m.peer,
		"--listen-client-urls="+m.cfg.Endpoint, "--advertise-client-urls="+m.cfg.Endpoint,
		"--initial-cluster="+strings.Join(peers, ","), "--initial-cluster-state="+state,
		"--client-cert-auth", "--trusted-ca-file="+pki(m.root, "ca.crt"),
		"--cert-file="+pki(m.root, "healthcheck-client.crt"), "--key-file="+pki(m.root, "healthcheck-client.key"))
	ok(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func (m member) await(t *testing.T, want core.EtcdHealth) (got core.EtcdAnswer) {
	t.Helper()
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(100 * time.Millisecond) {
		if got = Examine(t.Context(), m.cfg, m.root); got.Health == want {
			return got
		}
	}
	t.Fatalf("%s is %+v, want %s", m.name, got, want)
	return got
}

func (m member) addLearner(t *testing.T, learner member) {
	endpoint, err := url.Parse(m.cfg.Endpoint)
	ok(t, err)
	transport, err := transportFor(endpoint, m.cfg, m.root)
	ok(t, err)
	conn, err := grpc.NewClient("passthrough:///"+endpoint.Host, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	ok(t, err)
	defer func() { _ = conn.Close() }()
	const peerURLs, isLearner = 1, 2
	request := protowire.AppendString(protowire.AppendTag(nil, peerURLs, protowire.BytesType), learner.peer)
	request = protowire.AppendVarint(protowire.AppendTag(request, isLearner, protowire.VarintType), 1)
	_, err = call(t.Context(), conn, "/etcdserverpb.Cluster/MemberAdd", request)
	ok(t, err)
}

func TestOnlyItsOwnFailuresCountAgainstAMember(t *testing.T) {
	for err, want := range map[error]core.EtcdHealth{
		status.Error(codes.DeadlineExceeded, "context deadline exceeded"): core.EtcdDown,
		status.Error(codes.Unknown, "context deadline exceeded"):          core.EtcdDown,
		status.Error(codes.Unknown, "something else"):                     core.EtcdUnknown,
		status.Error(codes.PermissionDenied, "permission denied"):         core.EtcdUnknown,
	} {
		if got := failure(err, codes.DeadlineExceeded); got.Health != want {
			t.Errorf("%v gives %+v, want %s", err, got, want)
		}
	}
}

func TestExamineRealMembers(t *testing.T) {
	root := newHost(t)
	a, b, learner := newMember(t, "a", root), newMember(t, "b", root), newMember(t, "learner", root)
	a.start(t, "new", a, b)
	stopB := b.start(t, "new", a, b)
	first, second := a.await(t, core.EtcdVoting), b.await(t, core.EtcdVoting)
	if first.Voters != 2 || first.Member == second.Member || first.Membership != second.Membership {
		t.Errorf("the voters say %+v and %+v", first, second)
	}

	a.addLearner(t, learner)
	b.await(t, core.EtcdVoting)
	learner.start(t, "existing", a, b, learner)
	learner.await(t, core.EtcdLearning)
	if got := a.await(t, core.EtcdVoting); got != first {
		t.Errorf("a learner changed the answer from %+v to %+v", first, got)
	}

	named := a.cfg
	named.CAFile, named.CertFile, named.KeyFile = pki(root, "ca.crt"), pki(root, "healthcheck-client.crt"), pki(root, "healthcheck-client.key")
	if got := Examine(t.Context(), named, "/"); got != first {
		t.Errorf("with named files: %+v", got)
	}
	for problem, host := range map[string]string{"found no client certificate": t.TempDir(), "unknown authority": newHost(t)} {
		if got := Examine(t.Context(), a.cfg, host); got.Health != core.EtcdUnknown || !strings.Contains(got.Problem, problem) {
			t.Errorf("got %+v, want unknown and %q", got, problem)
		}
	}

	// The first still runs, and for a moment still has a leader, but it has no quorum.
	stopB()
	for _, m := range []member{a, b} {
		if got := Examine(t.Context(), m.cfg, root); got.Health != core.EtcdDown {
			t.Errorf("%s is %+v", m.name, got)
		}
	}
}
