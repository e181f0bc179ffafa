// Package postgres runs real PostgreSQL in the lab: one server on a network volume, and
// clients that record each commit that it acknowledges. It can then tell whether a
// failover lost one of those, or damaged the database. It also runs a pair of servers on
// local volumes under Patroni.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

const (
	// name is that of the StatefulSet. Its volume has that of the namespace.
	name = "postgres"
	port = 5432
	// nobody is a user that every machine has. PostgreSQL does not run as root.
	nobody = 65534
)

// serverScript names the server after its node, so that a commit can say who made it.
const serverScript = `if [ ! -e "$PGDATA/ready" ]; then
  initdb --username=postgres --auth=trust --no-locale --data-checksums --wal-segsize=1 --no-sync
  echo 'host all all all trust' >>"$PGDATA/pg_hba.conf"
  sync --file-system "$PGDATA"
  : >"$PGDATA/ready"
  sync --file-system "$PGDATA"
fi
exec postgres -c listen_addresses='*' -c unix_socket_directories= -c cluster_name="$NODE"`

// Database is a StatefulSet of one PostgreSQL server, with its default durability.
type Database struct {
	// Writer runs beside the server in each of its pods, and shows when those lived.
	Writer *lab.Workload

	cluster   *lab.Cluster
	storage   *labcsi.Driver
	namespace string
	// bin holds PostgreSQL's programs, and service is the address at which clients find it.
	bin, service string
}

// Fetch fetches PostgreSQL unless it is in the cache. Start does so too.
func Fetch(ctx context.Context) error {
	_, err := programs.Root(ctx, "postgresql")
	return err
}

// Start starts a new database on the node, on ext4 over NBD, and waits until it serves.
func Start(ctx context.Context, c *lab.Cluster, ns *lab.Namespace, storage *labcsi.Driver, on *lab.Node) (*Database, error) {
	root, err := programs.Root(ctx, "postgresql")
	if err != nil {
		return nil, err
	}
	if err := storage.Provision(ctx, ns.Name, labcsi.Volume{Name: ns.Name, Transport: labcsi.NBDFuse{}, MiB: 256}); err != nil {
		return nil, err
	}
	service, err := c.Client.CoreV1().Services(ns.Name).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name + "-sql"},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: port}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	db := &Database{cluster: c, storage: storage, namespace: ns.Name, bin: filepath.Join(root, "bin"), service: service.Spec.ClusterIP}
	server, err := db.serverPod()
	if err != nil {
		return nil, err
	}
	db.Writer, err = ns.StartWriter(ctx, lab.Writer{Name: name, Kind: lab.StatefulSet, On: on, Mutate: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers = append(pod.Spec.Containers, server.Containers...)
		pod.Spec.Volumes = append(pod.Spec.Volumes, server.Volumes...)
	}})
	if err != nil {
		return nil, err
	}
	host, err := db.awaitServer(ctx)
	if err != nil {
		return nil, err
	}
	_, err = db.query(ctx, host, "CREATE TABLE commits (token uuid PRIMARY KEY DEFAULT gen_random_uuid())")
	return db, err
}

func (db *Database) serverPod() (corev1.PodSpec, error) {
	// The folder is made by root, since the volume's top is root's.
	script := fmt.Sprintf(`install -d -m 700 -o %[1]d -g %[1]d "$PGDATA"; exec setpriv --reuid=%[1]d --regid=%[1]d --clear-groups sh -ec "$0"`, nobody)
	container := db.container("postgres", script, serverScript)
	container.Env = append(container.Env,
		corev1.EnvVar{Name: "PGDATA", Value: "/data/cluster"},
		corev1.EnvVar{Name: "NODE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}})
	container.VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}, {Name: "users", MountPath: "/etc/passwd", ReadOnly: true}}
	// It always stops as if it had crashed. A clean stop would write a checkpoint from
	// memory, and so hide any damage to the log on the disk.
	container.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/sh", "-c", "kill -QUIT 1"}}}}
	pod := corev1.PodSpec{
		Containers: []corev1.Container{container, db.client(localClient, "127.0.0.1")},
		Volumes: []corev1.Volume{
			{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: db.namespace}}},
			hostPath(logVolume, lab.WitnessDir),
			hostPath("users", "/etc/passwd"),
		},
	}
	err := lab.LendPrograms(&pod)
	return pod, err
}

// container describes a container that runs a shell script with PostgreSQL's programs on its PATH.
func (db *Database) container(name, script string, args ...string) corev1.Container {
	return corev1.Container{
		Name: name, Image: lab.WorkloadImage, Command: []string{"/bin/sh", "-ec", script}, Args: args,
		Env:                      []corev1.EnvVar{{Name: "PATH", Value: db.bin + ":/usr/bin:/bin"}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func hostPath(name, path string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}}
}

// awaitServer waits until the server answers, and returns its pod's address. A server
// that has ended by itself is an error, which quotes the end of its log.
func (db *Database) awaitServer(ctx context.Context) (host string, err error) {
	err = lab.Until(ctx, "PostgreSQL to answer", func() error {
		pod, err := db.cluster.Client.CoreV1().Pods(db.namespace).Get(ctx, name+"-0", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if err := checkNeverEnded(pod); err != nil {
			return err
		}
		if host = pod.Status.PodIP; host == "" {
			return errors.New("its pod has no address")
		}
		_, err = db.query(ctx, host, "SELECT 1")
		return err
	})
	return host, err
}

// checkNeverEnded ends a wait if one of the pod's containers has ended.
func checkNeverEnded(pod *corev1.Pod) error {
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.LastTerminationState.Terminated; ended != nil {
			return lab.Fatal(fmt.Errorf("%s ended with %d:\n%s", status.Name, ended.ExitCode, ended.Message))
		}
	}
	return nil
}

// query runs a statement from beyond every cut, and returns one line for each row.
func (db *Database) query(ctx context.Context, host, statement string) (string, error) {
	return db.run(ctx, host, "psql", "--no-psqlrc", "--no-align", "--tuples-only", "--command="+statement)
}

// run runs one of PostgreSQL's client programs against the server.
func (db *Database) run(ctx context.Context, host, program string, args ...string) (string, error) {
	cmd := db.cluster.Command(ctx, filepath.Join(db.bin, program), append(args, "--host="+host, fmt.Sprint("--port=", port), "--username=postgres")...)
	cmd.Env = append(cmd.Env, "PGDATABASE=postgres", "PGCONNECT_TIMEOUT=2")
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(string(out)))
	}
	return string(out), nil
}
