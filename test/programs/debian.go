package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// fetchDebian tries the machine's package lists, then fresh ones of its own:
// a new machine has none, and stale ones name files that are gone.
func (b bundle) fetchDebian(ctx context.Context, cache, dir string) error {
	for _, tool := range []string{"apt-get", "dpkg"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("%s is missing: install your system's equivalent of Debian's %s", tool, strings.Join(b.debian, " and "))
		}
	}
	if b.unpack(ctx, dir, nil) == nil {
		return nil
	}
	lists := filepath.Join(cache, "apt-lists")
	held, err := lock(ctx, lists+".lock")
	if err != nil {
		return err
	}
	defer func() { _ = held.Close() }()
	if err := os.MkdirAll(filepath.Join(lists, "partial"), 0o755); err != nil {
		return err
	}
	own := []string{"-o", "Dir::State::Lists=" + lists, "-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache="}
	if b.unpack(ctx, dir, own) == nil {
		return nil
	}
	// One unreachable source fails the update, yet the others may be enough.
	_, updateErr := run(ctx, dir, "apt-get", append(own, "update")...)
	if err := b.unpack(ctx, dir, own); err != nil {
		return errors.Join(err, updateErr)
	}
	return nil
}

func (b bundle) unpack(ctx context.Context, dir string, options []string) error {
	debs := filepath.Join(dir, "debs")
	if err := errors.Join(os.RemoveAll(debs), os.MkdirAll(debs, 0o755)); err != nil {
		return err
	}
	plan, err := run(ctx, debs, "apt-get", slices.Concat(options, []string{"install", "--simulate", "--no-install-recommends"}, b.debian)...)
	if err != nil {
		return err
	}
	if _, err := run(ctx, debs, "apt-get", slices.Concat(options, []string{"download"}, b.wanted(plan))...); err != nil {
		return err
	}
	files, err := os.ReadDir(debs)
	if err != nil {
		return err
	}
	for _, f := range files {
		if _, err := run(ctx, debs, "dpkg", "-x", f.Name(), filepath.Join(dir, "root")); err != nil {
			return err
		}
	}
	return os.RemoveAll(debs)
}

// wanted picks, from a simulated installation, the bundle's packages and the
// libraries that the machine lacks. The C library must match the machine's loader.
func (b bundle) wanted(plan string) []string {
	packages := slices.Clone(b.debian)
	prefixes := append([]string{"lib"}, b.depends...)
	for line := range strings.Lines(plan) {
		f := strings.Fields(line)
		if len(f) < 2 || f[0] != "Inst" || slices.Contains(packages, f[1]) {
			continue
		}
		if strings.HasPrefix(f[1], "libc6") || strings.HasPrefix(f[1], "libc-") {
			continue
		}
		if slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(f[1], p) }) {
			packages = append(packages, f[1])
		}
	}
	return packages
}

// libraryEnv returns the shell lines that make a program find the libraries under root.
func libraryEnv(root string) string {
	var dirs []string
	var env string
	for _, lib := range []string{"lib", "usr/lib"} {
		entries, _ := os.ReadDir(filepath.Join(root, lib))
		for _, e := range entries {
			if !strings.Contains(e.Name(), "-linux-") {
				continue
			}
			dir := filepath.Join(root, lib, e.Name())
			dirs = append(dirs, dir)
			if xtables := filepath.Join(dir, "xtables"); exists(xtables) {
				env += "export XTABLES_LIBDIR=" + quote(xtables) + "\n"
			}
		}
	}
	if len(dirs) > 0 {
		env += "export LD_LIBRARY_PATH=" + quote(strings.Join(dirs, ":")) + "\n"
	}
	return env
}
