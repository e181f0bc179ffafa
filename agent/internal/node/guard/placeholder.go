package guard

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// placeholder is a stopped child that stays in the container's cgroup when the agent leaves
// it. systemd removes a container's scope once it is empty, and runc kills a container
// with the host's PIDs by killing what is in its cgroup. So the agent and its placeholder
// each end when the other does.
type placeholder struct{ cmd *exec.Cmd }

// startPlaceholder starts one, and then calls move. If that fails, it ends the placeholder again.
func startPlaceholder(args []string, move func() error) error {
	p := placeholder{&exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        append([]string{os.Args[0]}, args...),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGKILL},
	}}
	started, moved := make(chan error), make(chan bool)
	go func() {
		// The kernel sends Pdeathsig when the thread that started the child ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.start()
		if started <- err; err != nil {
			return
		}
		if <-moved {
			p.follow()
			return
		}
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	}()
	if err := <-started; err != nil {
		return err
	}
	err := move()
	moved <- err == nil
	return err
}

// start stops the child before it has had time to use memory. Only SIGCONT lets it run.
func (p placeholder) start() error {
	if err := p.cmd.Start(); err != nil {
		return err
	}
	_ = p.cmd.Process.Signal(unix.SIGSTOP) // One that has died already is found by follow.
	return nil
}

// follow waits for the placeholder's end, and deals this process the same. systemd stops a
// scope with SIGTERM and SIGCONT, as at a shutdown, and that has to disarm the node.
func (p placeholder) follow() {
	sig := unix.SIGKILL
	if err := p.cmd.Wait(); err == nil || terminated(p.cmd.ProcessState) {
		sig = unix.SIGTERM
	}
	_ = unix.Kill(os.Getpid(), sig)
}

func terminated(state *os.ProcessState) bool {
	if state == nil {
		return false
	}
	status, ok := state.Sys().(syscall.WaitStatus)
	return ok && status.Signal() == unix.SIGTERM
}
