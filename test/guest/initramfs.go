package guest

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
)

// archive returns an initramfs, in cpio's "newc" format, in which every file is executable.
func archive(files map[string][]byte) []byte {
	var out bytes.Buffer
	inode := 0
	add := func(name string, mode, major, minor int, data []byte) {
		inode++
		name = strings.TrimPrefix(name, "/") + "\x00"
		out.WriteString("070701")
		// Inode, mode, owner, group, links, time, size, device, special device, name size, checksum.
		for _, field := range []int{inode, mode, 0, 0, 1, 0, len(data), 0, 0, major, minor, len(name), 0} {
			fmt.Fprintf(&out, "%08x", field)
		}
		for _, part := range [][]byte{[]byte(name), data} {
			out.Write(part)
			out.Write(make([]byte, -out.Len()&3))
		}
	}
	dirs := map[string]bool{"/dev": true}
	for name := range files {
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		add(dir, syscall.S_IFDIR|0o755, 0, 0, nil)
	}
	add("/dev/console", syscall.S_IFCHR|0o600, 5, 1, nil)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		add(name, syscall.S_IFREG|0o755, 0, 0, files[name])
	}
	add("TRAILER!!!", 0, 0, 0, nil)
	return out.Bytes()
}
