// Package machine is what an agent has to do with its host's init system: a unit that holds
// pods from the next boot on, and the question whether the machine is shutting down.
package machine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/api/codec"
)

const (
	unitDir  = "etc/systemd/system"
	unitName = "picket-boot-hold.service"
	wantsDir = "basic.target.wants"
	// program is the copy of this executable, in the state folder. No image can be run before the kubelet.
	program = "boot-hold"
)

// unit precedes every ordinary service, whatever the kubelet's is called. It starts its
// program through env, because SELinux lets systemd itself run nothing from /var/lib.
const unit = `# picket's agent writes this file, and removes it when it stops on a node that is disarmed.
[Unit]
Description=picket boot hold, which keeps pods from starting that may have been replaced
DefaultDependencies=no
RequiresMountsFor=%[1]s
ConditionPathExists=%[2]s
After=local-fs.target
Before=basic.target

[Service]
Type=notify
ExecStart=/usr/bin/env %[2]s %[3]s
TimeoutStartSec=60
`

// BootUnit is the unit picket-boot-hold of one host.
type BootUnit struct {
	// HostRoot is where the host's files are seen. The other two are at the same path on the host.
	HostRoot, StateDir, RunDir string
}

func hasSystemd(hostRoot string) bool {
	_, err := os.Stat(filepath.Join(hostRoot, "run/systemd/system"))
	return err == nil
}

// Install has the next boot run this executable with args. It is on disk when Install returns.
// Nothing is started or reloaded.
func (u BootUnit) Install(args []string) error {
	if err := u.check(); err != nil {
		return err
	}
	copied, dir := filepath.Join(u.StateDir, program), filepath.Join(u.HostRoot, unitDir)
	if err := copySelf(copied); err != nil {
		return fmt.Errorf("copy the executable to %s: %w", u.StateDir, err)
	}
	wants := filepath.Join(dir, wantsDir)
	err := os.MkdirAll(wants, 0o755)
	if err == nil {
		text := fmt.Sprintf(unit, u.StateDir, copied, strings.Join(args, " "))
		err = renameio.WriteFile(filepath.Join(dir, unitName), []byte(text), 0o644, renameio.WithTempDir(dir))
	}
	if err == nil {
		if err = os.Symlink("../"+unitName, filepath.Join(wants, unitName)); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	if err != nil {
		return fmt.Errorf("write /%s/%s: %w", unitDir, unitName, err)
	}
	return errors.Join(codec.SyncDir(u.StateDir), codec.SyncDir(wants), codec.SyncDir(dir))
}

func (u BootUnit) check() error {
	if !hasSystemd(u.HostRoot) {
		return errors.New("it does not run systemd, so nothing of picket's can start before its kubelet")
	}
	for _, dir := range []string{u.StateDir, u.RunDir} {
		own, ownErr := os.Stat(dir)
		hosts, hostsErr := os.Stat(filepath.Join(u.HostRoot, dir))
		if ownErr != nil || hostsErr != nil || !os.SameFile(own, hosts) {
			return fmt.Errorf("the agent's %s is not the host's", dir)
		}
	}
	var units, state unix.Statfs_t
	switch err := errors.Join(unix.Statfs(filepath.Join(u.HostRoot, unitDir), &units), unix.Statfs(filepath.Join(u.HostRoot, u.StateDir), &state)); {
	case err != nil:
		return fmt.Errorf("look at /%s and %s: %w", unitDir, u.StateDir, err)
	case units.Type == unix.TMPFS_MAGIC:
		return fmt.Errorf("its /%s does not outlast a reboot", unitDir)
	case state.Flags&unix.ST_NOEXEC != 0:
		return fmt.Errorf("its %s is mounted noexec", u.StateDir)
	}
	return nil
}

func copySelf(to string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer func() { _ = self.Close() }()
	file, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)), renameio.WithStaticPermissions(0o700))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := io.Copy(file, self); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// Installed reports whether the last step of an Install has been made.
func (u BootUnit) Installed() bool {
	_, err := os.Stat(filepath.Join(u.HostRoot, unitDir, wantsDir, unitName))
	return err == nil
}

// Remove takes the unit and its program away, if they are there.
func (u BootUnit) Remove() (err error) {
	dir := filepath.Join(u.HostRoot, unitDir)
	for _, path := range []string{filepath.Join(dir, wantsDir, unitName), filepath.Join(dir, unitName), filepath.Join(u.StateDir, program)} {
		// A read-only filesystem refuses to remove even what it does not have.
		if _, missing := os.Lstat(path); missing == nil {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
