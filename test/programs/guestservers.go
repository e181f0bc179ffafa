package programs

import (
	"context"
	"path/filepath"
	"strings"
)

// The bundles that serve the guest's RBD, CephFS and SMB clients.
func init() {
	bundles = append(bundles,
		bundle{
			name:    "ceph",
			debian:  []string{"ceph-base", "ceph-common", "ceph-mon", "ceph-osd", "ceph-mds", "ceph-fuse", "rbd-fuse"},
			depends: []string{"python3-"},
		},
		bundle{name: "samba", debian: []string{"samba", "samba-libs"}, depends: []string{"samba-"}},
	)
}

// Unpacked returns the start of a command line that runs any program of the named Debian
// bundle with the bundle's libraries and Python modules, and the folder that holds them.
func Unpacked(ctx context.Context, bundleName string) (command []string, root string, err error) {
	if root, err = Root(ctx, bundleName); err != nil {
		return nil, "", err
	}
	var libraries []string
	for _, pattern := range []string{"lib/*-linux-*", "usr/lib/*-linux-*", "usr/lib/*-linux-*/" + bundleName, "usr/lib/" + bundleName} {
		dirs, _ := filepath.Glob(filepath.Join(root, pattern))
		libraries = append(libraries, dirs...)
	}
	return []string{
		"env", "LD_LIBRARY_PATH=" + strings.Join(libraries, ":"), "PYTHONPATH=" + filepath.Join(root, "usr/lib/python3/dist-packages"),
		"PATH=" + root + "/usr/bin:" + root + "/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin",
	}, root, nil
}
