// Package guest boots Debian's kernel in QEMU, for the tests that need a machine
// of their own: one with cgroup v2 alone, or one that a watchdog may reset.
//
// The guest is emulated, so it needs neither root nor KVM, and has no network.
package guest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/picket-dev/picket/test/programs"
)

// step is a command line for the guest's init to run.
type step []string

// machine is what the guests of one test share.
type machine struct {
	dir     string
	qemu    []string
	qemuEnv string
	kernel  kernel
	// files maps paths in the guest to their content.
	files map[string][]byte
}

// newMachine fetches QEMU and the kernel, and keeps its own files in dir.
func newMachine(ctx context.Context, dir string) (*machine, error) {
	m := &machine{dir: dir, files: map[string][]byte{}}
	var err error
	if m.qemu, m.qemuEnv, err = programs.QEMU(ctx); err != nil {
		return nil, err
	}
	if m.kernel, err = findKernel(ctx); err != nil {
		return nil, err
	}
	return m, m.compile(ctx, "/init", "build", "github.com/picket-dev/picket/test/guest/guestinit")
}

// compile puts the output of a go command, such as "test -c PACKAGE", at path in the guest.
func (m *machine) compile(ctx context.Context, path, verb string, args ...string) error {
	out := filepath.Join(m.dir, filepath.Base(path))
	cmd := exec.CommandContext(ctx, "go", append([]string{verb, "-o", out, "-ldflags=-s -w"}, args...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, output)
	}
	var err error
	m.files[path], err = os.ReadFile(out)
	return err
}

// install copies one of the machine's programs to /bin in the guest, with its libraries.
func (m *machine) install(ctx context.Context, name string) error {
	path, err := programs.Path(ctx, name)
	if err != nil {
		return err
	}
	needs, err := exec.CommandContext(ctx, "ldd", path).Output()
	if err != nil {
		return fmt.Errorf("ldd %s: %w", path, err)
	}
	for word := range strings.FieldsSeq(string(needs)) {
		if filepath.IsAbs(word) {
			if m.files[word], err = os.ReadFile(word); err != nil {
				return err
			}
		}
	}
	m.files["/bin/"+name], err = os.ReadFile(path)
	return err
}

// boot runs the steps in a fresh guest until one fails, the guest resets or ctx
// ends, and returns what the console showed.
func (m *machine) boot(ctx context.Context, steps ...step) (console string, err error) {
	files := maps.Clone(m.files)
	if files["/steps.json"], err = json.Marshal(steps); err != nil {
		return "", err
	}
	initramfs := filepath.Join(m.dir, "initramfs-"+rand.Text())
	if err := os.WriteFile(initramfs, archive(files), 0o600); err != nil {
		return "", err
	}
	args := []string{
		"-serial", "stdio", "-m", "768", "-kernel", m.kernel.image, "-initrd", initramfs,
		// Without no_timer_check, a busy host can make the kernel give up on its timer.
		"-append", "console=ttyS0 quiet panic=-1 no_timer_check cgroup_no_v1=all cryptomgr.notests mitigations=off picket.guest=1",
	}
	cmd := exec.CommandContext(ctx, m.qemu[0], slices.Concat(m.qemu[1:], args)...)
	cmd.Env = append(os.Environ(), m.qemuEnv)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.CombinedOutput()
	return strings.ReplaceAll(string(out), "\r", ""), err
}
