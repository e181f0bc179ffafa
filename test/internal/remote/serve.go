package remote

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Serve answers requests until the listener fails.
func Serve(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go answer(conn)
	}
}

func answer(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var request Request
	if gob.NewDecoder(conn).Decode(&request) != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		cancel()
	}()
	out := &sender{encoder: gob.NewEncoder(conn)}
	last := frame{Done: true}
	if err := request.do(ctx, out); err != nil {
		last.Err, last.NotExist = err.Error(), request.Read != "" && errors.Is(err, fs.ErrNotExist)
	}
	_ = out.send(last) // Only a caller that has left can miss it.
}

func (r Request) do(ctx context.Context, out *sender) error {
	switch {
	case len(r.Run) > 0:
		cmd := exec.CommandContext(ctx, r.Run[0], r.Run[1:]...)
		cmd.Stdout, cmd.Stderr = stream{out, false}, stream{out, true}
		// A program that leaves a daemon behind may leave it its output too.
		cmd.WaitDelay = time.Second
		if err := cmd.Run(); !errors.Is(err, exec.ErrWaitDelay) {
			return err
		}
		return nil
	case r.Read != "":
		content, err := os.ReadFile(r.Read)
		return errors.Join(err, out.send(frame{Stdout: content}))
	case r.Probe != "":
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.Probe)
		if err != nil {
			return err
		}
		return conn.Close()
	case r.Relay != nil:
		return r.Relay.start()
	case !r.SetClock.IsZero():
		now := unix.NsecToTimeval(r.SetClock.UnixNano())
		return unix.Settimeofday(&now)
	}
	return errors.New("the request is empty")
}

func (r Relay) start() error {
	if err := os.Remove(r.Socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", r.Socket)
	if err != nil {
		return err
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go r.pass(near)
		}
	}()
	return nil
}

func (r Relay) pass(near net.Conn) {
	defer func() { _ = near.Close() }()
	far, err := net.Dial("tcp", r.To)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
}

// sender lets a program's two streams share the connection.
type sender struct {
	mu      sync.Mutex
	encoder *gob.Encoder
}

func (s *sender) send(f frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.encoder.Encode(f)
}

type stream struct {
	*sender
	stderr bool
}

func (s stream) Write(p []byte) (int, error) {
	if s.stderr {
		return len(p), s.send(frame{Stderr: p})
	}
	return len(p), s.send(frame{Stdout: p})
}
