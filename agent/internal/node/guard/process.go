package guard

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// process is a pidfd: it never comes to mean another process. The nil process
// has exited.
type process struct {
	pid int
	fd  *os.File
}

func findProcess(pid int) *process {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	// This puts the descriptor in Go's poller, where waiting costs no thread.
	_ = unix.SetNonblock(fd, true)
	return &process{pid: pid, fd: os.NewFile(uintptr(fd), "pidfd")}
}

func (p *process) control(f func(fd uintptr)) {
	if p == nil {
		return
	}
	if conn, err := p.fd.SyscallConn(); err == nil {
		_ = conn.Control(f)
	}
}

func (p *process) signal(sig unix.Signal) {
	p.control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), sig, nil, 0) })
}

func (p *process) exited() bool {
	exited := true
	p.control(func(fd uintptr) { exited = readable(fd) })
	return exited
}

// notify wakes c when the process exits or is closed.
func (p *process) notify(c chan<- struct{}) {
	if p == nil {
		return
	}
	go func() {
		if conn, err := p.fd.SyscallConn(); err == nil {
			_ = conn.Read(readable)
		}
		wake(c)
	}()
}

func (p *process) close() {
	if p != nil {
		_ = p.fd.Close()
	}
}

func readable(fd uintptr) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return n > 0
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// spawn starts this executable again, even if its file has been deleted, in a
// session of its own and with no descriptor of the caller's. It wakes exited
// once the child has been reaped.
func spawn(args, env []string, logPath string, exited chan<- struct{}) (*process, error) {
	cmd := &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        append([]string{os.Args[0]}, args...),
		Env:         env,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	// A child without a log is better than none.
	if out, err := openLog(logPath); err == nil {
		defer func() { _ = out.Close() }()
		cmd.Stdout, cmd.Stderr = out, out
	}
	// vfork keeps its processor until the child has been loaded, which on a sick node takes long.
	if runtime.GOMAXPROCS(0) == 1 {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := findProcess(cmd.Process.Pid)
	go func() {
		_ = cmd.Wait()
		wake(exited)
	}()
	return p, nil
}

// pacer spaces the starts of a process that keeps dying: none for the first,
// then 0.1 s, doubling up to 5 s.
type pacer struct{ last, gap time.Duration }

func (p *pacer) next() time.Duration { return p.last + p.gap }

func (p *pacer) started(now time.Duration) {
	if now-p.last > 30*time.Second {
		p.gap = 0
	}
	p.last, p.gap = now, min(max(2*p.gap, 100*time.Millisecond), 5*time.Second)
}

// vigil tells how long an observer has been awake without a break. Silence
// during the observer's own stall is no evidence against anyone.
type vigil struct{ since, last time.Duration }

func (v *vigil) turn(now time.Duration) {
	if now-v.last > idleTick+tick {
		v.since = now
	}
	v.last = now
}
