package cgroups

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// gone reports whether err comes from a cgroup that was removed, or is not yet
// there. The kubelet does both at any time.
func gone(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) }

func unlessGone(err error) error {
	if gone(err) {
		return nil
	}
	return err
}

// read and write bypass package os, which would register each file with the
// poller and so double the system calls on the path that stops a node.
func read(file string) (string, error) {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: file, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	var text strings.Builder
	var buf [4096]byte
	for {
		n, err := unix.Read(fd, buf[:])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return "", &fs.PathError{Op: "read", Path: file, Err: err}
		case n == 0:
			return strings.TrimSpace(text.String()), nil
		default:
			text.Write(buf[:n])
		}
	}
}

func write(file, value string) error {
	fd, err := unix.Open(file, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: file, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	if _, err := unix.Write(fd, []byte(value)); err != nil {
		return &fs.PathError{Op: "write", Path: file, Err: err}
	}
	return nil
}

func subgroups(dir string) ([]string, error) {
	// A cgroup's link count is 2 plus its children, which saves reading most folders.
	var st unix.Stat_t
	if unix.Stat(dir, &st) == nil && st.Nlink == 2 {
		return nil, nil
	}
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, unlessGone(err)
}

// subtree returns dir and every cgroup below it, parents first.
func subtree(dir string) ([]string, error) {
	dirs := []string{dir}
	var errs []error
	for i := 0; i < len(dirs); i++ {
		names, err := subgroups(dirs[i])
		errs = append(errs, err)
		for _, name := range names {
			dirs = append(dirs, dirs[i]+"/"+name)
		}
	}
	return dirs, errors.Join(errs...)
}
