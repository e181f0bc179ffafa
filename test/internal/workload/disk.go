package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// dirtier returns a function that appends "PROCESS-1", "PROCESS-2" and so on to a
// file in dir. Only the first line is flushed.
func (p process) dirtier(dir string) (func() error, error) {
	if dir == "" {
		return func() error { return nil }, nil
	}
	f, err := os.Create(filepath.Join(dir, p.id.Process))
	count := 0
	return func() error {
		count++
		_, err := fmt.Fprintf(f, "%s-%d\n", p.id.Process, count)
		if err == nil && count == 1 {
			err = f.Sync()
		}
		return err
	}, err
}

// deadMount serves a FUSE filesystem that takes requests and answers none after
// the handshake. Not even SIGKILL ends a task whose request has been taken.
func deadMount(dir string) error {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err = errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	if err := unix.Mount("dead", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)); err != nil {
		return err
	}
	const opInit, headerSize, initSize = 26, 16, 64
	request := make([]byte, 1<<20)
	for {
		if _, err := unix.Read(fd, request); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		if binary.NativeEndian.Uint32(request[4:]) != opInit {
			fmt.Println("taken")
			continue
		}
		reply := make([]byte, headerSize+initSize)
		binary.NativeEndian.PutUint32(reply, uint32(len(reply)))
		copy(reply[8:16], request[8:16])
		binary.NativeEndian.PutUint32(reply[16:], 7)  // major version
		binary.NativeEndian.PutUint32(reply[20:], 26) // minor version
		if _, err := unix.Write(fd, reply); err != nil {
			return err
		}
		fmt.Println("mounted")
	}
}
