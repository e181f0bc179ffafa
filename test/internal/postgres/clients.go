package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab"
)

// Clients is how many clients commit at once.
const Clients = 4

// localClient is the one that runs in the server's own pod. A cut does not stop it from
// starting a commit, so a write to the log is sure to be queued behind the cut.
const localClient = 0

// logVolume names the volume on which clients record their commits.
const logVolume = "commits"

// clientScript has psql commit a row every 20 ms. psql prints a row once its transaction
// is acknowledged. It has no timeout, so it leaves a connection only after an error.
const clientScript = `trap exit TERM
while :; do
  printf '%s\n' "INSERT INTO commits DEFAULT VALUES RETURNING token, current_setting('cluster_name'), (1e6 * extract(epoch FROM clock_timestamp()))::bigint \watch 0.02" |
    psql --no-psqlrc --quiet --no-align --tuples-only "host=$0 user=postgres connect_timeout=2" >>"$1" &
  wait $! || true
  sleep 0.2
done`

// Commit is a transaction that the server acknowledged to a client.
type Commit struct {
	Token string
	// Node is where that server ran.
	Node string
	Time time.Time
}

// StartClients spreads the other clients over the nodes, and waits until each has committed.
func (db *Database) StartClients(ctx context.Context, nodes []*lab.Node) error {
	for i := localClient + 1; i < Clients; i++ {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("client-", i)},
			Spec: corev1.PodSpec{
				NodeName:   nodes[i%len(nodes)].Name,
				Containers: []corev1.Container{db.client(i, db.service)},
				Volumes:    []corev1.Volume{hostPath(logVolume, lab.WitnessDir)},
			},
		}
		if err := lab.LendPrograms(&pod.Spec); err != nil {
			return err
		}
		if _, err := db.cluster.Client.CoreV1().Pods(db.namespace).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return lab.Until(ctx, "every client to commit", func() error {
		nodes, err := db.servedFrom()
		if err == nil && len(nodes) < Clients {
			err = fmt.Errorf("%d have", len(nodes))
		}
		return err
	})
}

func (db *Database) client(number int, host string) corev1.Container {
	container := db.container("psql", clientScript, host, db.clientLog(number))
	container.VolumeMounts = []corev1.VolumeMount{{Name: logVolume, MountPath: lab.WitnessDir}}
	return container
}

// servedFrom returns, for each client that has committed, the node of its latest commit.
func (db *Database) servedFrom() (nodes []string, err error) {
	for i := range Clients {
		commits, err := db.commitsOf(i)
		if err != nil {
			return nil, err
		}
		if len(commits) > 0 {
			nodes = append(nodes, commits[len(commits)-1].Node)
		}
	}
	return nodes, nil
}

// Moved returns the node on which the clients now commit, or an error while any of them
// has committed only on the first.
func (db *Database) Moved() (node string, err error) {
	nodes, err := db.servedFrom()
	if err != nil {
		return "", err
	}
	for _, node = range nodes {
		if node == db.Writer.First.Node {
			return "", fmt.Errorf("the clients last committed on %v", nodes)
		}
	}
	return node, nil
}

// Gap returns the time between a client's last commit on one node and its first on the next, which
// must be where it commits now.
func (db *Database) Gap(from, to string) (time.Duration, error) {
	commits, err := db.commitsOf(localClient + 1)
	first := len(commits)
	for first > 0 && commits[first-1].Node == to {
		first--
	}
	if err != nil || first == 0 || first == len(commits) || commits[first-1].Node != from {
		return 0, errors.Join(err, fmt.Errorf("the client has not gone from %s to %s", from, to))
	}
	return commits[first].Time.Sub(commits[first-1].Time), nil
}

func (db *Database) clientLog(client int) string {
	return filepath.Join(lab.WitnessDir, fmt.Sprintf("%s_client-%d.log", db.namespace, client))
}

// commitsOf ignores a line that is still being written.
func (db *Database) commitsOf(client int) (commits []Commit, err error) {
	log, err := os.ReadFile(db.clientLog(client))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for line := range strings.Lines(string(log)) {
		row, whole := strings.CutSuffix(line, "\n")
		if columns := strings.Split(row, "|"); whole && len(columns) == 3 {
			micros, err := strconv.ParseInt(columns[2], 10, 64)
			if err != nil {
				return nil, err
			}
			commits = append(commits, Commit{columns[0], columns[1], time.UnixMicro(micros)})
		}
	}
	return commits, err
}

// acknowledged returns every commit that was acknowledged to any client.
func (db *Database) acknowledged() (all []Commit, err error) {
	for i := range Clients {
		commits, err := db.commitsOf(i)
		if err != nil {
			return nil, err
		}
		all = append(all, commits...)
	}
	return all, nil
}
