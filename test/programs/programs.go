// Package programs finds the real programs that picket's tests run against.
//
// A program on PATH is used when it is suitable. The rest is unpacked into a
// cache folder from Debian's or conda-forge's packages. Nothing is installed
// system-wide, so no service starts and Docker's containerd is left alone.
package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// CacheEnv names the environment variable that moves the cache folder.
const CacheEnv = "PICKET_CACHE"

// resolved maps a bundle's name to its programs' paths.
var resolved sync.Map

// Path returns the absolute path of a program, fetching it if need be. The
// program runs from there with no special environment.
func Path(ctx context.Context, name string) (string, error) {
	b, err := bundleOf(name)
	if err != nil {
		return "", err
	}
	if paths, ok := resolved.Load(b.name); ok {
		return paths.(map[string]string)[name], nil
	}
	paths, ok := b.installed(ctx)
	if !ok {
		dir, err := b.fetch(ctx)
		if err != nil {
			return "", fmt.Errorf("%s is not on PATH in a suitable version, and cannot be fetched: %w", name, err)
		}
		paths = map[string]string{}
		for p := range b.programs {
			paths[p] = b.cached(dir, p)
		}
	}
	resolved.Store(b.name, paths)
	return paths[name], nil
}

// Env returns this process's environment with a PATH on which the named
// programs come first, for programs that start others: containerd needs
// "containerd-shim-runc-v2" and "runc".
func Env(ctx context.Context, names ...string) ([]string, error) {
	var dirs []string
	for _, name := range names {
		p, err := Path(ctx, name)
		if err != nil {
			return nil, err
		}
		if dir := filepath.Dir(p); !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	env := slices.DeleteFunc(os.Environ(), func(e string) bool { return strings.HasPrefix(e, "PATH=") })
	return append(env, "PATH="+strings.Join(append(dirs, os.Getenv("PATH")), ":")), nil
}

// Root returns the folder into which the named bundle's packages are unpacked,
// for files that are not programs, such as a kernel. It ignores PATH.
func Root(ctx context.Context, bundleName string) (string, error) {
	i := slices.IndexFunc(bundles, func(b bundle) bool { return b.name == bundleName })
	if i < 0 {
		return "", fmt.Errorf("no bundle is called %q", bundleName)
	}
	dir, err := bundles[i].fetch(ctx)
	if err != nil {
		return "", fmt.Errorf("fetch %s: %w", bundleName, err)
	}
	return filepath.Join(dir, "root"), nil
}

// NeedRoot says why this process cannot make namespaces and cgroups, or returns nil.
func NeedRoot() error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("this needs Linux namespaces and cgroups, and runs on %s: use a Linux machine or VM", runtime.GOOS)
	}
	if os.Geteuid() != 0 {
		return errors.New(`this makes namespaces and cgroups, which needs root: run it again under sudo env "PATH=$PATH"`)
	}
	return nil
}

// CacheDir returns the cache folder, which may be deleted whenever no test runs.
func CacheDir() (string, error) {
	dir := os.Getenv(CacheEnv)
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("no cache folder (set %s): %w", CacheEnv, err)
		}
		dir = filepath.Join(base, "picket")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o755)
}

func bundleOf(program string) (bundle, error) {
	for _, b := range bundles {
		if _, ok := b.programs[program]; ok {
			return b, nil
		}
	}
	return bundle{}, fmt.Errorf("no bundle holds a program called %q", program)
}

// installed takes a bundle from the machine whole or not at all, so that
// programs that must match, such as containerd and its shim, do.
func (b bundle) installed(ctx context.Context) (map[string]string, bool) {
	paths := map[string]string{}
	for name := range b.programs {
		p, ok := lookPath(name, b.alsoIn)
		if !ok {
			return nil, false
		}
		paths[name] = p
	}
	return paths, b.suitable == nil || b.suitable(ctx, paths)
}

func lookPath(name string, alsoIn []string) (string, bool) {
	candidates := []string{name}
	for _, dir := range alsoIn {
		candidates = append(candidates, filepath.Join(dir, name))
	}
	for _, c := range candidates {
		if p, err := exec.LookPath(c); err == nil {
			return p, true
		}
	}
	return "", false
}
