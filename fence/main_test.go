package fence

import (
	"context"
	"fmt"
	"os"
	ossignal "os/signal"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

// roleEnv makes the test binary play a process of a node.
const roleEnv = "FENCE_TEST_ROLE"

// The tests are the sandbox's PID 1, whose network the fence takes for the host's. So its
// first thread must never be one that visits a pod's.
func init() { runtime.LockOSThread() }

// TestMain runs all tests in one sandbox, where they cannot reach a real pod.
func TestMain(m *testing.M) {
	var err error
	switch role := os.Getenv(roleEnv); {
	case role != "":
		err = work(role, os.Args[1])
	case os.Geteuid() == 0 && !sandbox.Inside():
		err = sandbox.Run(context.Background(), sandbox.Options{
			Args: os.Args[1:], Env: fetchPrograms(), Output: os.Stdout,
			Controllers: []string{"freezer", "pids", "devices", "cpu", "memory"},
		})
	default:
		if err = sandbox.Enter(); err == nil {
			os.Exit(m.Run())
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// poll waits for the kernel, which offers no other way to learn most of what the tests ask.
func poll(done func() bool) bool {
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(20 * time.Second); !done(); <-tick.C {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// work is a pod's process. It says that it is ready, and waits to be let go.
func work(role, path string) error {
	ossignal.Notify(make(chan os.Signal, 1), unix.SIGTERM)
	fmt.Println()
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		return err
	}
	if role == "blind" {
		return fenceBlind(path)
	}
	if role == "udp" || role == "tcp" {
		return send(role, path)
	}
	if role == "tap" || role == "packet" {
		return sendFrames(role, path)
	}
	if role == "stat" {
		_, err := os.Stat(path)
		return err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if role == "sync" {
		flags = os.O_WRONLY | os.O_CREATE | os.O_SYNC
	}
	f, err := os.OpenFile(path, flags, 0o600)
	for tick := time.NewTicker(2 * time.Millisecond); err == nil; <-tick.C {
		_, err = f.WriteString(dirtyMark)
	}
	return err
}

const dirtyMark = "picket-dirty-page\n"
