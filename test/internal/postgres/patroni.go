package postgres

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

// storePort is that of Patroni's own etcd, which runs beside the cluster's. Its peer port is the next.
const storePort = 12379

// Pace is how soon Patroni fails over.
type Pace struct{ TTL, LoopWait, RetryTimeout time.Duration }

// Patroni's own defaults, and the least ttl that it allows.
var (
	PatroniDefaults = Pace{30 * time.Second, 10 * time.Second, 10 * time.Second}
	PatroniFastest  = Pace{20 * time.Second, 2 * time.Second, 5 * time.Second}
)

// patroniConfig is a member's. The kubelet fills in POD_IP.
const patroniConfig = `
scope: lab
name: %[1]s
etcd3: {host: "%[2]s"}
restapi: {listen: "0.0.0.0:8008", connect_address: "$(POD_IP):8008"}
watchdog: {mode: "off"}
bootstrap:
  dcs: {ttl: %.0[4]f, loop_wait: %.0[5]f, retry_timeout: %.0[6]f, postgresql: {use_pg_rewind: true}}
  initdb: [data-checksums, no-locale, no-sync, wal-segsize: "1"]
  pg_hba: [host all all all trust, host replication all all trust]
postgresql:
  listen: "0.0.0.0:5432"
  connect_address: "$(POD_IP):5432"
  bin_dir: %[3]s
  data_dir: /data/cluster
  pgpass: /data/pgpass
  parameters: {unix_socket_directories: /data, shared_buffers: 16MB}
  basebackup: [no-sync, checkpoint: fast]
  authentication: {superuser: {username: postgres}, replication: {username: replicator, password: unused}}
`

// localVolume is a folder of one node, and a claim that is bound to it.
const localVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s-%[2]s}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  claimRef: {namespace: %[1]s, name: %[2]s}
  local: {path: %[3]s}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[4]s]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: %[1]s, name: %[2]s}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
  storageClassName: ""
  volumeName: %[1]s-%[2]s
`

// Patroni is two PostgreSQL servers on local volumes, between which Patroni fails over by itself.
type Patroni struct {
	// Primary and Replica are named for the roles in which they start.
	Primary, Replica *Member

	cluster  *lab.Cluster
	ns       *lab.Namespace
	install  programs.PatroniInstall
	pace     Pace
	storePID int
	volumes  []string
}

// Member is a StatefulSet of one pod, which runs Patroni and its server.
type Member struct {
	// Writer runs in the same pod, and shows when its processes lived.
	Writer  *lab.Workload
	patroni *Patroni
}

// FetchPatroni fetches Patroni unless it is in the cache. StartPatroni does so too.
func FetchPatroni(ctx context.Context) error {
	_, err := programs.Patroni(ctx)
	return err
}

// StartPatroni starts an etcd on the control plane's host and a member on each of the
// two nodes, and waits until the replica follows the primary. The caller closes it.
func StartPatroni(ctx context.Context, c *lab.Cluster, ns *lab.Namespace, primary, replica *lab.Node, pace Pace) (_ *Patroni, err error) {
	p := &Patroni{cluster: c, ns: ns, pace: pace}
	if p.install, err = programs.Patroni(ctx); err != nil {
		return nil, err
	}
	url := "http://" + p.storeAddress()
	if p.storePID, err = c.Node(lab.ControlPlane).Spawn("patroni-store", "etcd", "--data-dir=/var/lib/"+ns.Name, "--unsafe-no-fsync",
		"--listen-client-urls="+url, "--advertise-client-urls="+url, fmt.Sprint("--listen-peer-urls=http://127.0.0.1:", storePort+1)); err != nil {
		return nil, err
	}
	if p.Primary, err = p.startMember(ctx, "first", primary, "CREATE TABLE commits (token uuid PRIMARY KEY DEFAULT gen_random_uuid())"); err == nil {
		p.Replica, err = p.startMember(ctx, "second", replica, "SELECT FROM commits")
	}
	if err == nil {
		err = p.Primary.AwaitFollower(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close(ctx))
	}
	return p, nil
}

// Close ends the etcd, and has the volumes go when their claims do.
func (p *Patroni) Close(ctx context.Context) error {
	err := p.cluster.Node(lab.ControlPlane).Signal(p.storePID, syscall.SIGKILL)
	for _, volume := range p.volumes {
		err = errors.Join(err, p.cluster.Client.CoreV1().PersistentVolumes().Delete(ctx, volume, metav1.DeleteOptions{}))
	}
	return err
}

func (p *Patroni) storeAddress() string {
	return netip.AddrPortFrom(p.cluster.Node(lab.ControlPlane).IP(), storePort).String()
}

// startMember returns once the new member's server has carried out the statement.
func (p *Patroni) startMember(ctx context.Context, name string, on *lab.Node, statement string) (*Member, error) {
	folder := "/var/lib/" + p.ns.Name
	if _, err := on.Run(ctx, "install", "-d", "-o", fmt.Sprint(nobody), folder); err != nil {
		return nil, err
	}
	if err := p.cluster.Apply(ctx, fmt.Appendf(nil, localVolume, p.ns.Name, name, folder, on.Name)); err != nil {
		return nil, err
	}
	p.volumes = append(p.volumes, p.ns.Name+"-"+name)
	server, err := p.memberPod(name)
	if err != nil {
		return nil, err
	}
	m := &Member{patroni: p}
	if m.Writer, err = p.ns.StartWriter(ctx, lab.Writer{Name: name, Kind: lab.StatefulSet, Mutate: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers = append(pod.Spec.Containers, server.Containers...)
		pod.Spec.Volumes = append(pod.Spec.Volumes, server.Volumes...)
	}}); err != nil {
		return nil, err
	}
	return m, m.awaitQuery(ctx, statement)
}

func (p *Patroni) memberPod(name string) (corev1.PodSpec, error) {
	pod := corev1.PodSpec{
		Containers: []corev1.Container{{
			Name: "patroni", Image: lab.WorkloadImage,
			Command: slices.Concat(p.install.Prefix, []string{"python3", p.install.Script}),
			Env: []corev1.EnvVar{
				{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}},
				{Name: "PATRONI_CONFIGURATION", Value: fmt.Sprintf(patroniConfig, name, p.storeAddress(), p.install.Bin, p.pace.TTL.Seconds(), p.pace.LoopWait.Seconds(), p.pace.RetryTimeout.Seconds())},
				{Name: "PATH", Value: "/usr/bin:/bin"},
				{Name: "TMPDIR", Value: "/data"},
			},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			SecurityContext:          &corev1.SecurityContext{RunAsUser: new(int64(nobody))},
			VolumeMounts:             []corev1.VolumeMount{{Name: "data", MountPath: "/data"}, {Name: "users", MountPath: "/etc/passwd", ReadOnly: true}},
		}},
		Volumes: []corev1.Volume{
			{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}},
			hostPath("users", "/etc/passwd"),
		},
	}
	err := lab.LendPrograms(&pod)
	return pod, err
}

// InRecovery reports whether the member's server is read-only, as a replica's is.
func (m *Member) InRecovery(ctx context.Context) (bool, error) {
	answer, err := m.query(ctx, "SELECT pg_is_in_recovery()")
	return answer == "t", err
}

// Commit commits one row over a new connection.
func (m *Member) Commit(ctx context.Context) error {
	_, err := m.query(ctx, insertRow)
	return err
}

// AwaitFollower waits until a replica streams from the member.
func (m *Member) AwaitFollower(ctx context.Context) error {
	return m.awaitQuery(ctx, "SELECT 1/count(*) FROM pg_stat_replication WHERE state = 'streaming'")
}

// AwaitCommit waits for the member's promotion, and returns when it had taken a commit.
func (m *Member) AwaitCommit(ctx context.Context) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	// A promotion may end this query. Only the commit counts.
	_, _ = m.query(ctx, "DO 'BEGIN WHILE pg_is_in_recovery() LOOP PERFORM pg_sleep(0.05); END LOOP; END'")
	err := lab.Until(ctx, "a commit", func() error { return m.Commit(ctx) })
	return time.Now(), err
}

// awaitQuery is for a member that is starting. It gives up if a container has ended.
func (m *Member) awaitQuery(ctx context.Context, statement string) error {
	return lab.Until(ctx, m.Writer.Name+" to carry out "+statement, func() error {
		pod, err := m.pod(ctx)
		if err != nil {
			return err
		}
		if err := checkNeverEnded(pod); err != nil {
			return err
		}
		_, err = m.query(ctx, statement)
		return err
	})
}

func (m *Member) pod(ctx context.Context) (*corev1.Pod, error) {
	return m.patroni.cluster.Client.CoreV1().Pods(m.Writer.Namespace).Get(ctx, m.Writer.First.Pod, metav1.GetOptions{})
}

func (m *Member) query(ctx context.Context, statement string) (string, error) {
	cmd, err := m.psql(ctx, "--command="+statement)
	if err != nil {
		return "", err
	}
	out, err := cmd.CombinedOutput()
	answer := strings.TrimSpace(string(out))
	if err != nil {
		return "", fmt.Errorf("psql: %w: %s", err, answer)
	}
	return answer, nil
}

// psql prepares a client that stands beyond every cut. It looks the pod's address
// up each time, since a pod that restarts in place may get a new one.
func (m *Member) psql(ctx context.Context, args ...string) (*exec.Cmd, error) {
	p := m.patroni
	pod, err := m.pod(ctx)
	if err != nil {
		return nil, err
	}
	if pod.Status.PodIP == "" {
		return nil, fmt.Errorf("%s has no address", pod.Name)
	}
	server := fmt.Sprintf("host=%s port=%d user=postgres dbname=postgres connect_timeout=2", pod.Status.PodIP, port)
	argv := slices.Concat(p.install.Prefix, []string{filepath.Join(p.install.Bin, "psql"), "--no-psqlrc", "--quiet", "--no-align", "--tuples-only"}, args, []string{server})
	return p.cluster.Command(ctx, argv[0], argv[1:]...), nil
}
