package programs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const containerd2Version = "v2.4.2"

// Containerd2 returns a folder with containerd 2.x and its shim, which it builds
// from their Go module the first time.
func Containerd2(ctx context.Context) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "containerd-"+containerd2Version)
	held, err := lock(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer func() { _ = held.Close() }()
	for _, program := range []string{"containerd", "containerd-shim-runc-v2"} {
		if exists(filepath.Join(dir, program)) {
			continue
		}
		fmt.Fprintf(os.Stderr, "building %s %s into %s\n", program, containerd2Version, cache)
		build := exec.CommandContext(ctx, "go", "install", "-tags", "no_btrfs,no_devmapper,no_zfs",
			"github.com/containerd/containerd/v2/cmd/"+program+"@"+containerd2Version)
		build.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", program, err, out)
		}
	}
	return dir, nil
}
