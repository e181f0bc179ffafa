package machine

import (
	"context"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// askTimeout leaves a stopping agent half of its time to disarm in.
const askTimeout = 10 * time.Second

// ShuttingDown reports whether systemd is stopping the machine, or is about to and only waits for
// the kubelet's graceful shutdown. It asks through the host's own programs, since a D-Bus
// library would keep the linker from dropping unused methods.
func ShuttingDown(ctx context.Context, hostRoot string) bool {
	if !hasSystemd(hostRoot) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answers := func(want string, argv ...string) bool {
		cmd := exec.CommandContext(ctx, "/usr/bin/env", argv...)
		cmd.Env, cmd.Dir = []string{"PATH=/usr/bin:/bin:/run/current-system/sw/bin"}, "/"
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: hostRoot}
		out, _ := cmd.Output() // systemctl fails for every state but running, and a host need have no logind.
		return strings.TrimSpace(string(out)) == want
	}
	// In this order, a shutdown that goes from its first stage to its second meanwhile is not missed.
	return answers("v b true", "busctl", "--auto-start=no", "--timeout=3", "call", "org.freedesktop.login1", "/org/freedesktop/login1",
		"org.freedesktop.DBus.Properties", "Get", "ss", "org.freedesktop.login1.Manager", "PreparingForShutdown") ||
		answers("stopping", "systemctl", "is-system-running")
}
