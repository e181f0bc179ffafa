package programs

// The bundles that make and check filesystems.
func init() {
	bundles = append(bundles,
		bundle{
			name:     "e2fsprogs",
			debian:   []string{"e2fsprogs"},
			alsoIn:   []string{"/usr/sbin", "/sbin"},
			programs: map[string]string{"mkfs.ext4": "usr/sbin/mkfs.ext4", "e2fsck": "usr/sbin/e2fsck"},
		},
		bundle{
			name:     "xfsprogs",
			debian:   []string{"xfsprogs"},
			alsoIn:   []string{"/usr/sbin", "/sbin"},
			programs: map[string]string{"mkfs.xfs": "usr/sbin/mkfs.xfs"},
		},
	)
}
