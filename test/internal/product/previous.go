package product

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/picket-dev/picket/deploy/image"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

// The release before this one, with which this one has to share a cluster.
const (
	PreviousVersion = "0.2.0"
	previousCommit  = "49830169cf6dcf054fc48f0102f1f4992210b8ab"
)

// LoadPrevious puts the image of the previous release on every node, and returns
// that release's manifest.
func LoadPrevious(ctx context.Context, c *lab.Cluster) (manifest []byte, err error) {
	dir, err := previous(ctx)
	if err != nil {
		return nil, fmt.Errorf("build release %s: %w", PreviousVersion, err)
	}
	img := image.Picket(filepath.Join(dir, "bin", "picket"))
	img.Tag = "picket.dev/picket:" + PreviousVersion
	if err := c.LoadImage(ctx, img); err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, ManifestFile))
}

// previous returns a folder in the cache with that release's source and binary.
func previous(ctx context.Context) (string, error) {
	root, rootErr := Root()
	cache, cacheErr := programs.CacheDir()
	if err := errors.Join(rootErr, cacheErr); err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "picket-"+previousCommit[:12])
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	// The folder gets its name only when it is complete.
	scratch, err := os.MkdirTemp(cache, "picket-building-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	run := func(dir string, argv ...string) error {
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", argv[0], err, bytes.TrimSpace(out))
		}
		return nil
	}
	archive := filepath.Join(scratch, "source.tar")
	if err := run(root, "git", "archive", "--output", archive, previousCommit); err != nil {
		return "", fmt.Errorf("this needs the commit %s in git's history; in a shallow clone, run git fetch --unshallow: %w", previousCommit, err)
	}
	if err := errors.Join(run(scratch, "tar", "-xf", archive), os.Remove(archive)); err != nil {
		return "", err
	}
	if err := run(scratch, "go", "build", "-buildvcs=false", "-ldflags", "-s -w", "-o", "bin/picket", "./cmd/picket"); err != nil {
		return "", err
	}
	// Another test may have got there first.
	if err := os.Rename(scratch, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}
