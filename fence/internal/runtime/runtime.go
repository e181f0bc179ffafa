// Package runtime asks containerd about pods, and has it confirm their end.
package runtime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/containerd/containerd/api/services/containers/v1"
	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/picket-dev/picket/fence/internal/cgroups"
	"github.com/picket-dev/picket/fence/internal/hostpath"
)

// sockets lists the distributions' own containerd first: where one of them is
// present, the default socket is usually Docker's.
var sockets = []string{
	"/run/k3s/containerd/containerd.sock",
	"/run/k0s/containerd.sock",
	"/var/snap/microk8s/common/run/containerd.sock",
	"/run/containerd/containerd.sock",
}

const (
	// callTimeout bounds each listing, and the reaping of each container.
	callTimeout = 2 * time.Second
	parallelism = 32
)

// ErrTimeout means that a containerd took too long to answer, which says nothing against its socket.
var ErrTimeout = errors.New("the node is starved of CPU or memory, or containerd hangs")

// Container is what containerd has stored about a container of a pod.
type Container struct {
	ID string
	// PodUID comes from the cgroup path, which no image or pod can choose.
	PodUID string
	// Namespace and Static are set for sandboxes.
	Namespace string
	Static    bool
}

// Session is a short-lived connection. None is kept, so an idle node pays
// nothing for it and a restart of containerd needs no care.
type Session struct {
	Socket     string
	Containers []Container
	conn       *grpc.ClientConn
}

// Open connects to the containerd that runs the pods, and lists its containers.
// With socket empty, that is the first that has a container of a present pod or,
// failing that, the first one, provided that all have answered.
func Open(ctx context.Context, hostRoot, socket string, present map[string]bool) (*Session, error) {
	candidates := sockets
	if socket != "" {
		candidates = []string{strings.TrimPrefix(socket, "unix://")}
	}
	var first *Session
	var errs []error
	for _, name := range candidates {
		path := hostpath.Resolve(hostRoot, name)
		if info, err := os.Stat(path); err != nil || info.Mode().Type() != os.ModeSocket {
			continue
		}
		s, err := connect(ctx, name, path)
		switch {
		case status.Code(err) == codes.DeadlineExceeded:
			errs = append(errs, fmt.Errorf("containerd does not answer in time at %s: %w", name, ErrTimeout))
		case err != nil:
			errs = append(errs, fmt.Errorf("containerd does not answer at %s: %w", name, err))
		case s.Runs(present):
			first.Close()
			return s, nil
		case first == nil:
			first = s
		default:
			s.Close()
		}
	}
	if len(errs) > 0 {
		first.Close()
		return nil, errors.Join(errs...)
	}
	if first == nil {
		return nil, fmt.Errorf("no containerd socket at %s", strings.Join(candidates, ", "))
	}
	return first, nil
}

// describe ignores labels, into which containerd copies those of the image.
func describe(record *containers.Container) Container {
	c := Container{ID: record.ID}
	var spec struct{ Linux struct{ CgroupsPath string } }
	if record.Spec != nil && json.Unmarshal(record.Spec.GetValue(), &spec) == nil {
		c.PodUID = cgroups.UIDInPath(spec.Linux.CgroupsPath)
	}
	var sandbox struct {
		Metadata struct {
			Config struct {
				Metadata    struct{ Namespace string }
				Annotations map[string]string
			}
		}
	}
	if ext := record.Extensions["io.cri-containerd.sandbox.metadata"]; ext != nil && json.Unmarshal(ext.GetValue(), &sandbox) == nil {
		config := sandbox.Metadata.Config
		source := config.Annotations["kubernetes.io/config.source"] // The kubelet overwrites a pod's own.
		c.Namespace, c.Static = config.Metadata.Namespace, source == "file" || source == "http"
	}
	return c
}

// Runs reports whether this containerd has a container of any of the pods.
func (s *Session) Runs(pods map[string]bool) bool {
	for _, c := range s.Containers {
		if pods[c.PodUID] {
			return true
		}
	}
	return false
}

// Running returns the process of each of the pod's tasks that runs.
func (s *Session) Running(ctx context.Context, pod string) (pids []int, err error) {
	ctx, cancel := call(ctx)
	defer cancel()
	for _, c := range s.Containers {
		if c.PodUID != pod {
			continue
		}
		state, err := tasks.NewTasksClient(s.conn).Get(ctx, &tasks.GetRequest{ContainerID: c.ID})
		if err != nil && status.Code(err) != codes.NotFound {
			return pids, err
		}
		if process := state.GetProcess(); process.GetStatus() == task.Status_RUNNING {
			pids = append(pids, int(process.GetPid()))
		}
	}
	return pids, nil
}

// Close accepts a nil Session.
func (s *Session) Close() {
	if s != nil {
		_ = s.conn.Close()
	}
}

// Reap sees to it that containerd counts the pods' tasks as stopped, and returns
// the pods for which that failed. Deleting tasks is left to the CRI plugin, which
// has to report their exit to the kubelet.
func (s *Session) Reap(ctx context.Context, pods map[string]bool) map[string]error {
	errs := make([]error, len(s.Containers))
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i, c := range s.Containers {
		if pods[c.PodUID] {
			group.Go(func() error {
				if err := s.reap(ctx, c.ID); status.Code(err) != codes.NotFound {
					errs[i] = err
				}
				return nil
			})
		}
	}
	_ = group.Wait() // The errors are in errs.
	failed := map[string]error{}
	for i, c := range s.Containers {
		if errs[i] != nil {
			failed[c.PodUID] = fmt.Errorf("containerd has not reaped container %.12s: %w", c.ID, errs[i])
		}
	}
	return failed
}

func (s *Session) reap(ctx context.Context, id string) error {
	ctx, cancel := call(ctx)
	defer cancel()
	service := tasks.NewTasksClient(s.conn)
	state, err := service.Get(ctx, &tasks.GetRequest{ContainerID: id})
	if err != nil || state.GetProcess().GetStatus() == task.Status_STOPPED {
		return err
	}
	// The kill fails if the task has just ended; the wait is what counts.
	_, _ = service.Kill(ctx, &tasks.KillRequest{ContainerID: id, Signal: uint32(unix.SIGKILL), All: true})
	_, err = service.Wait(ctx, &tasks.WaitRequest{ContainerID: id})
	return err
}
