package programs

import (
	"context"
	"path/filepath"
)

// The bundles of the QEMU guest.
func init() {
	bundles = append(bundles,
		bundle{
			name:     "qemu",
			debian:   []string{"qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"},
			programs: map[string]string{"qemu-system-x86_64": "usr/bin/qemu-system-x86_64"},
		},
		bundle{name: "qemu-img", debian: []string{"qemu-utils"}, programs: map[string]string{"qemu-img": "usr/bin/qemu-img"}},
		bundle{name: "mmdebstrap", debian: []string{"mmdebstrap", "debian-archive-keyring"}},
		bundle{
			name:    "kernel",
			debian:  []string{"linux-image-amd64"},
			depends: []string{"linux-image-", "linux-binary-", "linux-modules-"},
		},
	)
}

// QEMU returns the start of a command line that runs an emulated machine with no devices
// and no display, and a variable for its environment.
func QEMU(ctx context.Context) (argv []string, env string, err error) {
	qemu, err := Path(ctx, "qemu-system-x86_64")
	if err != nil {
		return nil, "", err
	}
	argv = []string{qemu, "-accel", "tcg", "-nic", "none", "-no-reboot", "-nodefaults", "-display", "none"}
	// A QEMU unpacked into the cache does not know where its firmware and accelerator are.
	root := filepath.Join(qemu, "../../root")
	for _, firmware := range []string{"qemu", "seabios"} {
		argv = append(argv, "-L", filepath.Join(root, "usr/share", firmware))
	}
	return argv, "QEMU_MODULE_DIR=" + filepath.Join(root, "usr/lib/x86_64-linux-gnu/qemu"), nil
}
