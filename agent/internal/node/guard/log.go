package guard

import (
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	guardLog   = "guard.log"
	standInLog = "stand-in.log"
	// logLimit bounds each log, and again its predecessor. They live in memory.
	logLimit = 128 << 10
)

func openLog(path string) (*os.File, error) {
	trimLog(path)
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
}

// trimLog moves the end of a full log to NAME.old.log. It empties the file in
// place, because the writers have it as their standard error.
func trimLog(path string) {
	info, err := os.Lstat(path)
	if err != nil || info.Size() <= logLimit {
		return
	}
	f, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer func() { _ = f.Close() }()
	tail, _ := io.ReadAll(io.NewSectionReader(f, info.Size()-logLimit, logLimit))
	_ = f.Truncate(0)
	_ = os.WriteFile(strings.TrimSuffix(path, ".log")+".old.log", tail, 0o600)
}
