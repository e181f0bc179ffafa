package loopcsi

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/picket-dev/picket/test/lab"
)

// plugin is what one kubelet talks to. An inline volume is an empty tmpfs.
type plugin struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	driver *Driver
	node   *lab.Node
}

func (d *Driver) serve(n *lab.Node) error {
	listener, err := net.Listen("unix", n.Path("/var/lib/kubelet/plugins_registry/loop.sock"))
	if err != nil {
		return err
	}
	p, server := &plugin{driver: d, node: n}, grpc.NewServer()
	csi.RegisterNodeServer(server, p)
	registration.RegisterRegistrationServer(server, p)
	d.servers = append(d.servers, server)
	// A failure shows as a kubelet that cannot mount.
	d.running.Go(func() { _ = server.Serve(listener) })
	return nil
}

func (*plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: Name, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*plugin) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (p *plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: p.node.Name}, nil
}

func (*plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	stage := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{Rpc: stage}}}}, nil
}

func (p *plugin) NodeStageVolume(ctx context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if err := p.mount(ctx, r.StagingTargetPath, "-t", "ext4", r.PublishContext[deviceKey]); err != nil {
		return nil, err
	}
	p.setStaged(r.VolumeId, true)
	return &csi.NodeStageVolumeResponse{}, nil
}

func (p *plugin) NodeUnstageVolume(ctx context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	if err := p.driver.pass(ctx, call{p.node.Name, Unstage}); err != nil {
		return nil, err
	}
	if err := p.unmount(ctx, r.StagingTargetPath); err != nil {
		return nil, err
	}
	p.setStaged(r.VolumeId, false)
	return &csi.NodeUnstageVolumeResponse{}, nil
}

func (p *plugin) NodePublishVolume(ctx context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := p.driver.pass(ctx, call{p.node.Name, Publish}); err != nil {
		return nil, err
	}
	source := []string{"--bind", r.StagingTargetPath}
	if r.StagingTargetPath == "" {
		source = []string{"-t", "tmpfs", "tmpfs"}
	}
	return &csi.NodePublishVolumeResponse{}, p.mount(ctx, r.TargetPath, source...)
}

func (p *plugin) NodeUnpublishVolume(ctx context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := p.unmount(ctx, r.TargetPath); err != nil {
		return nil, err
	}
	if err := os.Remove(p.node.Path(r.TargetPath)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (p *plugin) setStaged(disk string, staged bool) {
	p.driver.mu.Lock()
	defer p.driver.mu.Unlock()
	p.driver.staged[attachment{disk, p.node.Name}] = staged
}

// mounted asks the mount table, since a filesystem that was shut down may fail a stat.
func (p *plugin) mounted(dir string) (bool, error) {
	table, err := os.ReadFile(p.node.Path("/proc/1/mountinfo"))
	return strings.Contains(string(table), " "+dir+" "), err
}

func (p *plugin) mount(ctx context.Context, dir string, source ...string) error {
	if mounted, err := p.mounted(dir); mounted || err != nil {
		return err
	}
	_, err := p.node.Run(ctx, append(append([]string{"mount", "-o", "X-mount.mkdir"}, source...), dir)...)
	return err
}

func (p *plugin) unmount(ctx context.Context, dir string) error {
	if mounted, err := p.mounted(dir); !mounted {
		return err
	}
	_, err := p.node.Run(ctx, "umount", "--no-canonicalize", dir)
	return err
}
