package programs

// The bundles of the QEMU guest.
func init() {
	bundles = append(bundles,
		bundle{
			name:     "qemu",
			debian:   []string{"qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"},
			programs: map[string]string{"qemu-system-x86_64": "usr/bin/qemu-system-x86_64"},
		},
		bundle{
			name:    "kernel",
			debian:  []string{"linux-image-amd64"},
			depends: []string{"linux-image-", "linux-binary-", "linux-modules-"},
		},
	)
}
