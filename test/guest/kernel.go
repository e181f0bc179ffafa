package guest

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/picket-dev/picket/test/programs"
)

type kernel struct {
	image string
	// modules maps a module's name to its file.
	modules map[string]string
}

// findKernel also looks in /boot: apt fetches no kernel that the machine already has.
func findKernel(ctx context.Context) (kernel, error) {
	cache, fetchErr := programs.Root(ctx, "kernel")
	for _, root := range []string{cache, "/"} {
		images, _ := filepath.Glob(filepath.Join(root, "boot/vmlinuz-*"))
		if root == "" || len(images) == 0 {
			continue
		}
		k := kernel{image: images[len(images)-1], modules: map[string]string{}}
		release := strings.TrimPrefix(filepath.Base(k.image), "vmlinuz-")
		for _, lib := range []string{"lib", "usr/lib"} {
			_ = filepath.WalkDir(filepath.Join(root, lib, "modules", release), func(path string, _ fs.DirEntry, _ error) error {
				if name, _, ok := strings.Cut(filepath.Base(path), ".ko"); ok {
					k.modules[moduleName(name)] = path
				}
				return nil
			})
		}
		return k, nil
	}
	return kernel{}, errors.Join(errors.New("no kernel image was found"), fetchErr)
}

func moduleName(name string) string { return strings.ReplaceAll(name, "-", "_") }

func modulePath(name string) string { return "/modules/" + moduleName(name) + ".ko" }

// modprobe adds modules and their dependencies to the guest, and returns the
// steps that load them. A name with no file is taken to be built in.
func (m *machine) modprobe(ctx context.Context, names ...string) ([]step, error) {
	var steps []step
	for _, name := range names {
		file, ok := m.kernel.modules[moduleName(name)]
		if !ok || m.files[modulePath(name)] != nil {
			continue
		}
		image, err := readModule(ctx, file)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		m.files[modulePath(name)] = image
		needs, err := dependencies(image)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		first, err := m.modprobe(ctx, needs...)
		if err != nil {
			return nil, err
		}
		steps = slices.Concat(steps, first, []step{{"insmod", modulePath(name)}})
	}
	return steps, nil
}

func readModule(ctx context.Context, file string) ([]byte, error) {
	switch filepath.Ext(file) {
	case ".xz":
		return exec.CommandContext(ctx, "xz", "-dc", file).Output()
	case ".zst":
		return exec.CommandContext(ctx, "zstd", "-dc", file).Output()
	}
	return os.ReadFile(file)
}

// dependencies reads the module itself, as modules.dep is made only on installation.
func dependencies(image []byte) ([]string, error) {
	f, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return nil, err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, errors.New("it has no .modinfo section")
	}
	info, err := section.Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			return strings.Split(list, ","), nil
		}
	}
	return nil, err
}
