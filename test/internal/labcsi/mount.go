package labcsi

import (
	"context"
	"slices"
	"strings"

	"github.com/picket-dev/picket/test/lab"
)

// mounted asks the mount table, since a filesystem that was shut down may fail a stat.
func mounted(ctx context.Context, n *lab.Node, path string) (bool, error) {
	table, err := n.ReadFile(ctx, "/proc/1/mountinfo")
	return strings.Contains(string(table), " "+path+" "), err
}

// mount mounts on a path of the node unless something is there. It makes a missing folder.
func mount(ctx context.Context, n *lab.Node, path string, source ...string) error {
	if found, err := mounted(ctx, n, path); found || err != nil {
		return err
	}
	_, err := n.Run(ctx, slices.Concat([]string{"mount", "-o", "X-mount.mkdir"}, source, []string{path})...)
	return err
}

func unmount(ctx context.Context, n *lab.Node, path string, flags ...string) error {
	if found, err := mounted(ctx, n, path); !found {
		return err
	}
	_, err := n.Run(ctx, slices.Concat([]string{"umount", "--no-canonicalize"}, flags, []string{path})...)
	return err
}
