package labcsi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

// NBDFuse gives a node a loop device on the file of nbdfuse, which runs as a process of
// the node. A cut stalls it, and TCP delivers what it has queued at the heal.
type NBDFuse struct{}

// Export serves the disk over NBD.
func (NBDFuse) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	storage, nbdfuse, err := d.serveNBD(ctx, "nbdfuse")
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, n *lab.Node) (Connection, error) {
		c := &fuseClient{node: n, mount: clientDir(disk) + "/export"}
		if err := os.MkdirAll(n.Path(c.mount), 0o755); err != nil {
			return nil, err
		}
		file := c.mount + "/disk"
		if _, err := n.Spawn("nbdfuse-"+disk.Name, nbdfuse, file, fmt.Sprintf("nbd://%s/%s", storage.IP(), disk.File())); err != nil {
			return nil, err
		}
		return c, c.attach(ctx, file)
	}, nil
}

// Replaying gives a node a loop device on the FUSE file of qemu-storage-daemon. That runs
// as a CSI driver's client does, in an exempt pod with namespaces of its own. It gives a
// silent connection up within seconds, reconnects, and sends its unanswered writes again.
type Replaying struct{}

// Export serves the disk over NBD.
func (Replaying) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	storage, daemon, err := d.serveNBD(ctx, "qemu-storage-daemon")
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, n *lab.Node) (Connection, error) {
		dir := clientDir(disk)
		c := &fuseClient{node: n, mount: dir + "/disk"}
		if err := errors.Join(os.MkdirAll(n.Path(dir), 0o755), os.WriteFile(n.Path(c.mount), nil, 0o600)); err != nil {
			return nil, err
		}
		pod, err := clientPod(n, dir, "/bin/sh", "-c", `echo 3 >/proc/sys/net/ipv4/tcp_retries2 && exec "$@"`, "sh", daemon,
			fmt.Sprintf("--blockdev=driver=nbd,node-name=disk,server.type=inet,server.host=%s,server.port=%d,export=%s,reconnect-delay=3600", storage.IP(), lab.NBDPort, disk.File()),
			"--export=type=fuse,id=disk,node-name=disk,writable=on,allow-other=off,mountpoint="+c.mount)
		if err != nil {
			return nil, err
		}
		pods := d.cluster.Client.CoreV1().Pods(metav1.NamespaceSystem)
		if pod, err = pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
		c.removePod = func(ctx context.Context) error { return pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)) }
		return c, c.attach(ctx, c.mount)
	}, nil
}

// serveNBD starts the NBD server, and finds the program that is to be its client.
func (d *Driver) serveNBD(ctx context.Context, client string) (storage *lab.Storage, path string, err error) {
	if path, err = programs.Path(ctx, client); err != nil {
		return nil, "", err
	}
	if storage, err = d.Storage(ctx); err != nil {
		return nil, "", err
	}
	return storage, path, storage.ServeNBD(ctx)
}

func clientDir(disk *Disk) string { return pluginDir + "/clients/" + disk.Name }

// clientPod describes a pod whose mounts below dir appear on its node.
func clientPod(n *lab.Node, dir string, command ...string) (*corev1.Pod, error) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "storage-client-", Labels: map[string]string{"picket.dev/mode": "exempt"}},
		Spec: corev1.PodSpec{
			NodeName:                     n.Name,
			RestartPolicy:                corev1.RestartPolicyNever,
			AutomountServiceAccountToken: new(false),
			Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Volumes:                      []corev1.Volume{{Name: "export", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}}},
			Containers: []corev1.Container{{
				Name: "client", Image: lab.WorkloadImage, Command: command,
				SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
				VolumeMounts:    []corev1.VolumeMount{{Name: "export", MountPath: dir, MountPropagation: new(corev1.MountPropagationBidirectional)}},
			}},
		},
	}
	return pod, lab.LendPrograms(&pod.Spec)
}

// fuseClient is a loop device on a file that a process of the node serves.
type fuseClient struct {
	node *lab.Node
	// mount is the FUSE mount point, which is also among the process's arguments.
	mount     string
	loop      *loop
	removePod func(context.Context) error
}

// attach waits for the mount, and makes the loop device. If it cannot, it ends the client.
func (c *fuseClient) attach(ctx context.Context, file string) error {
	err := lab.Until(ctx, c.mount+" to be mounted", func() error {
		if found, err := mounted(ctx, c.node, c.mount); found || err != nil {
			return err
		}
		return errors.New("it is not")
	})
	if err == nil {
		c.loop, err = newLoop(c.node.Path(file))
	}
	if err != nil {
		return errors.Join(err, c.Close(context.WithoutCancel(ctx)))
	}
	return nil
}

func (c *fuseClient) Source() string { return c.loop.Source() }

// Close kills the client first. That fails whatever is queued, so nothing later can wait for it.
func (c *fuseClient) Close(ctx context.Context) (err error) {
	for _, p := range c.node.Processes() {
		if slices.ContainsFunc(p.Args, func(arg string) bool { return strings.Contains(arg, c.mount) }) {
			// It may have ended meanwhile.
			_ = c.node.Signal(p.PID, syscall.SIGKILL)
		}
	}
	if c.loop != nil {
		err = c.loop.Close(ctx)
	}
	if !c.node.On() {
		return err
	}
	// The kernel lets go of a loop device's file a little after its last close.
	err = errors.Join(err, unmount(ctx, c.node, c.mount, "--lazy"))
	if err == nil && c.removePod != nil {
		err = c.removePod(ctx)
	}
	return err
}
