package labcsi

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/picket-dev/picket/test/lab"
)

// pluginDir is the driver's own folder on a node.
const pluginDir = "/var/lib/kubelet/plugins/" + Name

// plugin is what one kubelet talks to. An inline volume is an empty tmpfs.
type plugin struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	driver *Driver
	node   *lab.Node
	name   string
}

func (d *Driver) serve(ctx context.Context, n *lab.Node, name string) error {
	listener, err := n.ListenUnix(ctx, "/var/lib/kubelet/plugins_registry/"+name+".sock")
	if err != nil {
		return err
	}
	p, server := &plugin{driver: d, node: n, name: name}, grpc.NewServer()
	csi.RegisterNodeServer(server, p)
	registration.RegisterRegistrationServer(server, p)
	d.servers[name] = append(d.servers[name], server)
	// A failure shows as a kubelet that cannot mount.
	d.running.Go(func() { _ = server.Serve(listener) })
	return nil
}

func (p *plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: p.name, SupportedVersions: []string{"1.0.0"}}, nil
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
	disk, err := p.driver.disk(r.VolumeId)
	if err != nil {
		return nil, err
	}
	connection, err := p.driver.connect(ctx, p.node, disk)
	if err != nil {
		return nil, err
	}
	if disk.Format != Raw {
		if err := mount(ctx, p.node, disk.stagingPath(r.StagingTargetPath), disk.mountArgs(connection.Source())...); err != nil {
			return nil, err
		}
	}
	p.setStaged(disk.Name, true)
	return &csi.NodeStageVolumeResponse{}, nil
}

func (p *plugin) NodeUnstageVolume(ctx context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	if err := p.driver.pass(ctx, call{p.node.Name, Unstage}); err != nil {
		return nil, err
	}
	disk, err := p.driver.disk(r.VolumeId)
	if err != nil {
		return nil, err
	}
	if err := unmount(ctx, p.node, disk.stagingPath(r.StagingTargetPath)); err != nil {
		return nil, err
	}
	if err := p.driver.disconnect(ctx, attachment{disk.Name, p.node.Name}); err != nil {
		return nil, err
	}
	p.setStaged(disk.Name, false)
	return &csi.NodeUnstageVolumeResponse{}, nil
}

func (p *plugin) NodePublishVolume(ctx context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := p.driver.pass(ctx, call{p.node.Name, Publish}); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, p.publish(ctx, r)
}

func (p *plugin) publish(ctx context.Context, r *csi.NodePublishVolumeRequest) error {
	if r.StagingTargetPath == "" {
		return mount(ctx, p.node, r.TargetPath, "-t", "tmpfs", "tmpfs")
	}
	disk, err := p.driver.disk(r.VolumeId)
	if err != nil {
		return err
	}
	if disk.Format != Raw {
		return mount(ctx, p.node, r.TargetPath, "--bind", disk.stagingPath(r.StagingTargetPath))
	}
	connection, err := p.driver.connect(ctx, p.node, disk)
	if err != nil {
		return err
	}
	if _, err := p.node.Run(ctx, "touch", r.TargetPath); err != nil {
		return err
	}
	return mount(ctx, p.node, r.TargetPath, "--bind", connection.Source())
}

func (p *plugin) NodeUnpublishVolume(ctx context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := unmount(ctx, p.node, r.TargetPath); err != nil {
		return nil, err
	}
	_, err := p.node.Run(ctx, "rm", "--force", "--dir", r.TargetPath)
	return &csi.NodeUnpublishVolumeResponse{}, err
}

func (p *plugin) setStaged(disk string, staged bool) {
	p.driver.mu.Lock()
	defer p.driver.mu.Unlock()
	p.driver.staged[attachment{disk, p.node.Name}] = staged
}

// stagingPath returns where a node mounts the disk, given where its kubelet asks for it.
func (disk *Disk) stagingPath(asked string) string {
	if disk.PrivateStaging {
		return pluginDir + "/mounts/" + disk.Name
	}
	return asked
}
