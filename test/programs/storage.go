package programs

import (
	"context"
	"fmt"
	"path/filepath"
)

// The bundles that serve volumes over the network, and that reach them from user space.
func init() {
	bundles = append(bundles,
		// These two load plugins from their own folders, so a copy on PATH is never used.
		bundle{name: "nbdkit", debian: []string{"nbdkit"}},
		bundle{name: "ganesha", debian: []string{"nfs-ganesha", "nfs-ganesha-vfs"}},
		bundle{name: "tgt", debian: []string{"tgt"}, programs: map[string]string{"tgtd": "usr/sbin/tgtd", "tgtadm": "usr/sbin/tgtadm"}},
		bundle{name: "nbdfuse", debian: []string{"libnbd-bin"}, programs: map[string]string{"nbdfuse": "usr/bin/nbdfuse"}},
		bundle{name: "qemu-storage", debian: []string{"qemu-system-common"}, programs: map[string]string{"qemu-storage-daemon": "usr/bin/qemu-storage-daemon"}},
		bundle{
			name:     "btrfs-progs",
			debian:   []string{"btrfs-progs"},
			alsoIn:   []string{"/usr/sbin", "/sbin"},
			programs: map[string]string{"mkfs.btrfs": "sbin/mkfs.btrfs"},
		},
	)
}

// Server is a program that has to be told where its plugin is.
type Server struct {
	// Command starts the program. Its arguments follow.
	Command []string
	Plugin  string
}

// NBDKit returns nbdkit, and its plugin that serves files.
func NBDKit(ctx context.Context) (Server, error) {
	return server(ctx, "nbdkit", "usr/bin/nbdkit", "usr/lib/*/nbdkit/plugins/nbdkit-file-plugin.so")
}

// Ganesha returns the NFS server Ganesha, and its plugin that serves local folders.
func Ganesha(ctx context.Context) (Server, error) {
	return server(ctx, "ganesha", "usr/bin/ganesha.nfsd", "usr/lib/*/ganesha/libfsalvfs.so")
}

func server(ctx context.Context, bundleName, program, pluginPattern string) (Server, error) {
	command, root, err := Unpacked(ctx, bundleName)
	if err != nil {
		return Server{}, err
	}
	path, found := locate(root, program)
	plugins, _ := filepath.Glob(filepath.Join(root, pluginPattern))
	if !found || len(plugins) == 0 {
		return Server{}, fmt.Errorf("the packages of %s lack %s or %s", bundleName, program, pluginPattern)
	}
	return Server{Command: append(command, path), Plugin: plugins[0]}, nil
}
