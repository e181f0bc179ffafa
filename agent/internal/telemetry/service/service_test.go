package service

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"
)

func TestOnlyALoopThatTurnsFeedsTheWatchdog(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	systemd, err := net.ListenPacket("unixgram", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = systemd.Close() }()
	t.Setenv("NOTIFY_SOCKET", socket)
	t.Setenv("WATCHDOG_USEC", "4000")
	t.Setenv("WATCHDOG_PID", strconv.Itoa(os.Getpid()))

	stuck := Pulse{Ready: true, TurnedAt: 2, Status: "armed"}
	script := []Pulse{{}, {TurnedAt: 1, Status: "starting"}, stuck, stuck, stuck, stuck, {Ready: true, TurnedAt: 3, Status: "fenced"}}
	go Notify(t.Context(), slog.New(slog.DiscardHandler), func() Pulse {
		next := script[0]
		if len(script) > 1 {
			script = script[1:]
		}
		return next
	})

	want := []string{"STATUS=starting", "WATCHDOG=1", "STATUS=armed", "READY=1", "WATCHDOG=1", "STATUS=fenced", "WATCHDOG=1"}
	if err := systemd.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	var got []string
	for buffer := make([]byte, 256); len(got) < len(want); {
		n, _, err := systemd.ReadFrom(buffer)
		if err != nil {
			t.Fatalf("after %q: %v", got, err)
		}
		got = append(got, string(buffer[:n]))
	}
	if !slices.Equal(got, want) {
		t.Errorf("systemd was told %q, want %q", got, want)
	}
}
