package guard

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/fence"
	"github.com/picket-dev/picket/test/sandbox"
)

const (
	runDir     = "/run/picket"
	scriptPath = "/run/script"
)

// TestMain lets the test binary play every process of a node.
func TestMain(m *testing.M) {
	limits.abandoned = time.Second
	role := ""
	if len(os.Args) > 1 {
		role = os.Args[1]
	}
	var err error
	switch role {
	case "guard":
		err = Run(context.Background(), runDir)
	case "agent", "stand-in":
		err = playAgent(role == "stand-in")
	case "placeholder":
		terminated, stop := signal.NotifyContext(context.Background(), unix.SIGTERM)
		<-terminated.Done()
		stop()
	case "pod":
		time.Sleep(time.Hour)
	default:
		if err = sandbox.Enter(); err == nil {
			os.Exit(m.Run())
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, role+":", err)
		os.Exit(1)
	}
}

// script tells the test's agents what to post. They never enforce anything, so
// whatever happens to a pod is the guard's doing.
type script struct {
	Serial                        uint64
	Want, Armed, Fenced, Verified bool
	// Deadline is the permit's end. Zero keeps it a minute ahead.
	Deadline, Patience time.Duration
	Current            fence.Order
	Lapse              Lapse
	Watchdog           string
	WatchdogTimeout    time.Duration
	// StandIn is "" for one that behaves, "broken" for one that cannot start,
	// "crashing" for one that dies until it sees three crashes, or "stubborn".
	StandIn string
}

// status is what an agent tells the test.
type status struct {
	PID        int
	Serial     uint64
	Inherited  Inherited
	AttachedAt time.Duration
	AttachTook time.Duration
	Fired      bool
	Check      string
}

func playAgent(standIn bool) error {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM)
	var s script
	if err := readJSON(scriptPath, &s); err != nil {
		return err
	}
	if standIn && s.StandIn == "broken" {
		return fmt.Errorf("broken by the script")
	}
	if dir := os.Getenv("TEST_CGROUP"); dir != "" && !standIn {
		if err := joinEverywhere(dir, os.Getpid()); err != nil {
			return err
		}
	}
	if hostRoot := os.Getenv("TEST_POD_HOST"); hostRoot != "" && !standIn {
		// A runtime gives a container a cgroup namespace. The placeholder need not share it.
		runtime.LockOSThread()
		if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
			return err
		}
		ProtectAgent(slog.Default())
		leave := EnterAgentCgroup(hostRoot, []string{"placeholder"}, slog.Default())
		defer leave()
	}
	began := boottime.Now()
	link, inherited, err := Attach(context.Background(), Options{
		RunDir: runDir, HostRoot: "/proc/1/root", WatchdogDevice: s.Watchdog, WatchdogTimeout: s.WatchdogTimeout,
		GuardArgs: []string{"guard"}, StandInArgs: []string{"stand-in"}, StandIn: standIn,
	})
	if err != nil {
		return err
	}
	if standIn && s.StandIn == "crashing" && inherited.Crashes < 3 {
		return fmt.Errorf("crashing by the script")
	}
	superseded := link.Superseded()
	if s.StandIn == "stubborn" {
		superseded = nil
	}
	st := status{PID: os.Getpid(), Inherited: inherited, AttachedAt: boottime.Now(), AttachTook: boottime.Now() - began}
	for told := (status{}); ; {
		s = script{}
		if err := readJSON(scriptPath, &s); err != nil {
			return err
		}
		if s.Deadline == 0 {
			s.Deadline = boottime.Now() + time.Minute
		}
		s.Current.Serial = s.Serial
		link.Want(s.Want)
		st.Fired = link.Post(Post{
			Armed: s.Armed, Deadline: s.Deadline, Fenced: s.Fenced, Verified: s.Verified, Patience: s.Patience,
			Current: s.Current, Lapse: s.Lapse, OnExpiry: fence.Order{Others: fence.Kill, Pods: map[fence.PodUID]fence.Action{exemptPod: fence.Run}},
		})
		st.Serial, st.Check = s.Serial, ""
		if err := link.Check(); err != nil {
			st.Check = err.Error()
		}
		if st != told {
			told = st
			if err := writeJSON(statusPath(st.PID), st); err != nil {
				return err
			}
		}
		select {
		case <-terminated:
			return link.Close(true)
		case <-superseded:
			return link.Close(true)
		case <-time.After(25 * time.Millisecond):
		}
	}
}

func statusPath(pid int) string { return "/run/status-" + strconv.Itoa(pid) }

func readJSON[T script | status](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func writeJSON[T script | status](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
