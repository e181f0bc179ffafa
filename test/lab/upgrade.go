package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// UseContainerd restarts every node's containerd as the one in dir, which also
// holds its shim. Pods that run already keep their old shim.
func (c *Cluster) UseContainerd(ctx context.Context, dir string) error {
	for _, name := range []string{"containerd", "containerd-shim-runc-v2"} {
		link := c.site.program(name)
		if err := errors.Join(os.Remove(link), os.Symlink(filepath.Join(dir, name), link)); err != nil {
			return err
		}
	}
	return each(c.Nodes(), func(n *Node) error {
		if err := n.Restart(Containerd); err != nil {
			return err
		}
		return Until(ctx, "containerd on "+n.Name, func() error {
			if err := n.checkRunning(Containerd); err != nil {
				return err
			}
			_, err := n.Run(ctx, "ctr", "--connect-timeout=1s", "version")
			return err
		})
	})
}
