// Package hostpath resolves the host's paths from inside a container.
package hostpath

import (
	"os"
	"path"
	"strings"
)

// Resolve returns where the host's file name is seen under root. The kernel would
// follow an absolute symlink, such as /var/run, back into the caller's own root.
func Resolve(root, name string) string {
	done, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(path.Join(root, next))
		if next == "/" || err != nil || links == 40 {
			done = next
			continue
		}
		links++
		if path.IsAbs(target) {
			done = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return path.Join(root, done)
}
