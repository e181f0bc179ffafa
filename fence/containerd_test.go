package fence

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/picket-dev/picket/test/programs"
)

const (
	// The environment carries what was fetched into the namespaces, which have no network.
	containerd2Env = "FENCE_TEST_CONTAINERD2"
	fetchErrorEnv  = "FENCE_TEST_FETCH_ERROR"
	imageName      = "picket.test/sleep:1"
)

// fetchPrograms returns the tests' environment. It fetches only for the tests that will run.
func fetchPrograms() []string {
	flag.Parse()
	pattern, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	runs := func(test string) bool {
		matched, _ := regexp.MatchString(pattern, test)
		return matched
	}
	ctx := context.Background()
	var names []string
	var dir string
	var buildErr error
	if runs("TestDirtyPagesReachTheDeviceOnlyWithoutDiscard") || runs("TestDiscardedDiskNeverChangesAgain") {
		for _, kind := range []string{"ext4", "xfs"} {
			if matched, _ := regexp.MatchString(subtests, kind); matched {
				names = append(names, "mkfs."+kind)
			}
		}
	}
	if runs("TestContainerd") {
		names = append(names, "containerd", "containerd-shim-runc-v2", "runc", "busybox")
		dir, buildErr = programs.Containerd2(ctx)
	}
	var nbdkit programs.Server
	var serverErr error
	if pattern == "" || strings.Contains(pattern+flag.Lookup("test.bench").Value.String(), "Seal") {
		names = append(names, "nbdfuse", "mkfs.ext4", "mkfs.btrfs")
		nbdkit, serverErr = programs.NBDKit(ctx)
	}
	env, err := programs.Env(ctx, names...)
	if err = errors.Join(err, buildErr, serverErr); err != nil {
		return append(os.Environ(), fetchErrorEnv+"="+err.Error())
	}
	return append(env, containerd2Env+"="+dir, nbdkitEnv+"="+strings.Join(append(nbdkit.Command, "--foreground", nbdkit.Plugin), "\n"))
}

// daemon is a real containerd, driven through CRI as a kubelet would.
type daemon struct {
	cri.RuntimeServiceClient
	n           *node
	bin, socket string
	cmd         *exec.Cmd
}

const containerdConfig = `version = 2
root = "/var/lib/containerd%[2]s"
state = "/run/containerd/state%[2]s"
[grpc]
  address = %[1]q
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/opt"
[plugins."io.containerd.nri.v1.nri"]
  disable = true
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %[3]q
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".cni]
  conf_dir = "/var/lib/cni"
`

func (n *node) containerd(bin, socket string) *daemon {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(n, err)
	d := &daemon{RuntimeServiceClient: cri.NewRuntimeServiceClient(conn), n: n, bin: bin, socket: socket}
	d.start()
	n.Cleanup(func() { _ = conn.Close() })

	client, err := containerd.New(socket, containerd.WithDefaultNamespace("k8s.io"))
	must(n, err)
	defer func() { _ = client.Close() }()
	imported, err := client.Import(n.Context(), n.image())
	must(n, err)
	must(n, containerd.NewImage(client, imported[0]).Unpack(n.Context(), "native"))
	n.await("CRI has the image", func() bool {
		conn.ResetConnectBackoff()
		r, _ := cri.NewImageServiceClient(conn).ImageStatus(n.Context(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: imageName}})
		return r.GetImage() != nil
	})
	return d
}

func (d *daemon) start() {
	id := strings.ReplaceAll(filepath.Dir(d.socket), "/", "-")
	config := "/var/lib/config" + id + ".toml"
	must(d.n, os.WriteFile(config, fmt.Appendf(nil, containerdConfig, d.socket, id, imageName), 0o600))
	d.cmd = exec.Command(filepath.Join(d.bin, "containerd"), "--config", config, "--log-level", "fatal")
	log := new(bytes.Buffer)
	d.cmd.Env, d.cmd.Stderr = append(os.Environ(), "PATH="+d.bin+":"+os.Getenv("PATH")), log
	d.n.Cleanup(func() {
		if d.kill(); d.n.Failed() {
			d.n.Log(log)
		}
	})
	_ = os.Remove(d.socket)
	must(d.n, d.cmd.Start())
	d.n.await("containerd listens", func() bool {
		conn, err := net.Dial("unix", d.socket)
		return err == nil && conn.Close() == nil
	})
}

func (d *daemon) kill() { _, _ = d.cmd.Process.Kill(), d.cmd.Wait() }

// image sleeps, and has labels that claim picket's namespace.
func (n *node) image() io.Reader {
	path, err := exec.LookPath("busybox")
	must(n, err)
	busybox, err := os.ReadFile(path)
	must(n, err)
	var files, archive bytes.Buffer
	w := tar.NewWriter(&files)
	must(n, w.WriteHeader(&tar.Header{Name: "sleep", Mode: 0o755, Size: int64(len(busybox))}))
	_, err = w.Write(busybox)
	must(n, errors.Join(err, w.Close()))
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil })
	must(n, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
		Entrypoint: []string{"/sleep", "1000"}, Labels: map[string]string{"io.kubernetes.pod.namespace": "picket-system"},
	}})
	must(n, err)
	image, err = mutate.AppendLayers(image, layer)
	must(n, err)
	tag, err := name.NewTag(imageName)
	must(n, errors.Join(err, tarball.Write(tag, image, &archive)))
	return &archive
}

func (d *daemon) run(p *pod, namespace, source string, attempt uint32) (string, error) {
	ctx, cancel := context.WithTimeout(d.n.Context(), 15*time.Second)
	defer cancel()
	r, err := d.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: &cri.PodSandboxConfig{
		Metadata:    &cri.PodSandboxMetadata{Name: "name", Uid: string(p.uid), Namespace: namespace, Attempt: attempt},
		Annotations: map[string]string{"kubernetes.io/config.source": source},
		Linux: &cri.LinuxPodSandboxConfig{CgroupParent: p.path, SecurityContext: &cri.LinuxSandboxSecurityContext{
			NamespaceOptions: &cri.NamespaceOption{Network: cri.NamespaceMode_NODE},
		}},
	}}, grpc.WaitForReady(true))
	must(d.n, ctx.Err())
	return r.GetPodSandboxId(), err
}

func (d *daemon) ready(id string) bool {
	r, err := d.PodSandboxStatus(d.n.Context(), &cri.PodSandboxStatusRequest{PodSandboxId: id}, grpc.WaitForReady(true))
	must(d.n, err)
	return r.GetStatus().GetState() == cri.PodSandboxState_SANDBOX_READY
}
