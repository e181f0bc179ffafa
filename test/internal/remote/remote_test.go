package remote

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func call(ctx context.Context, request Request, stdout, stderr io.Writer) error {
	near, far := net.Pipe()
	go answer(far)
	return Call(ctx, near, request, stdout, stderr)
}

func TestRunKeepsStreamsApartAndReportsFailure(t *testing.T) {
	var stdout, stderr bytes.Buffer
	err := call(t.Context(), Request{Run: []string{"sh", "-c", "echo out; echo err >&2; exit 3"}}, &stdout, &stderr)
	if err == nil || err.Error() != "exit status 3" || stdout.String() != "out\n" || stderr.String() != "err\n" {
		t.Errorf("got %q, %q and %v", &stdout, &stderr, err)
	}
}

func TestProgramEndsWithItsCaller(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	output, stdout := io.Pipe()
	go func() {
		_ = stdout.CloseWithError(call(ctx, Request{Run: []string{"sh", "-c", "echo $$; exec sleep 20"}}, stdout, io.Discard))
	}()
	pid, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	go func() { _, _ = io.Copy(io.Discard, output) }()
	leave()
	for end := time.Now().Add(10 * time.Second); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat("/proc/" + strings.TrimSpace(pid)); err != nil {
			return
		}
	}
	t.Error("it still runs")
}

func TestReadTellsAMissingFile(t *testing.T) {
	err := call(t.Context(), Request{Read: filepath.Join(t.TempDir(), "missing")}, io.Discard, io.Discard)
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
