package programs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// fetch returns the bundle's cache folder.
func (b bundle) fetch(ctx context.Context) (string, error) {
	return fill(ctx, b.name, fmt.Sprint(b.debian, b.depends, b.conda, b.programs), func(cache, dir string) (err error) {
		if len(b.conda) > 0 {
			err = b.fetchConda(ctx, dir)
		} else {
			err = b.fetchDebian(ctx, cache, dir)
		}
		if err != nil {
			return err
		}
		return b.link(dir)
	})
}

// fill returns the cache folder for a name and a key, and has produce fill it the first time.
// Packages record their own absolute path, so the folder is filled in place and counts only
// once its marker exists.
func fill(ctx context.Context, name, key string, produce func(cache, dir string) error) (string, error) {
	if runtime.GOOS != "linux" {
		return "", fmt.Errorf("it runs only on Linux, and this is %s", runtime.GOOS)
	}
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(key))
	dir := filepath.Join(cache, fmt.Sprintf("%s-%x", name, sum[:4]))
	marker := filepath.Join(dir, "complete")
	if exists(marker) {
		return dir, nil
	}
	held, err := lock(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer func() { _ = held.Close() }()
	if exists(marker) {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "fetching %s into %s\n", name, cache)
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	if err := produce(cache, dir); err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}

func (b bundle) cached(dir, program string) string { return filepath.Join(dir, "bin", program) }

// link fills dir/bin: with symbolic links, or with wrappers where the bundle
// brought shared libraries that the machine lacks.
func (b bundle) link(dir string) error {
	root := filepath.Join(dir, "root")
	var env string
	if len(b.debian) > 0 {
		env = libraryEnv(root)
	}
	if err := os.MkdirAll(filepath.Join(dir, "bin"), 0o755); err != nil {
		return err
	}
	for name, file := range b.programs {
		target, ok := locate(root, file)
		if !ok {
			return fmt.Errorf("the packages of %s hold no %s", b.name, file)
		}
		var err error
		if env == "" {
			err = os.Symlink(target, b.cached(dir, name))
		} else {
			script := fmt.Sprintf("#!/bin/sh\n%sexec %s \"$@\"\n", env, quote(target))
			err = os.WriteFile(b.cached(dir, name), []byte(script), 0o755)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// locate allows for releases that moved a file between bin, usr/bin and usr/sbin.
func locate(root, file string) (string, bool) {
	for _, dir := range []string{filepath.Dir(file), "usr/bin", "usr/sbin", "bin", "sbin"} {
		if p := filepath.Join(root, dir, filepath.Base(file)); exists(p) {
			return p, true
		}
	}
	return "", false
}

func (b bundle) fetchConda(ctx context.Context, dir string) error {
	if _, err := exec.LookPath("micromamba"); err != nil {
		return fmt.Errorf("micromamba is missing: install it, or put the programs of %s on PATH", strings.Join(b.conda, " and "))
	}
	// The packages' files are hard links or copies, so micromamba's own cache can go.
	scratch := filepath.Join(dir, "mamba")
	args := []string{"create", "--yes", "--quiet", "--root-prefix", scratch, "--prefix", filepath.Join(dir, "root"), "--override-channels", "-c", "conda-forge"}
	if _, err := run(ctx, dir, "micromamba", append(args, b.conda...)...); err != nil {
		return err
	}
	return os.RemoveAll(scratch)
}

// lock takes an exclusive lock, which lasts until the file is closed or the process ends.
func lock(ctx context.Context, path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return f, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errors.Join(err, f.Close())
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(fmt.Errorf("wait for %s: %w", path, ctx.Err()), f.Close())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func run(ctx context.Context, dir, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
