package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"
)

const (
	blockSize = 4096
	// storedFiles is how many files storeFiles makes.
	storedFiles = 40
	// A busy writer goes round this many files or blocks, so it never fills its volume.
	busySlots = 64
	// It flushes one write in this many, so that some are in flight and others dirty.
	flushEvery = 8
)

// block fills a block with a line of text, so that its origin can be read off a disk.
func block(line string) []byte {
	return bytes.Repeat([]byte(line+"\n"), blockSize)[:blockSize]
}

// storeFiles makes the files PROCESS.0, PROCESS.1 and so on, each full of its own name.
// They are durable when it returns.
func (p process) storeFiles(dir string) error {
	for i := range storedFiles {
		name := fmt.Sprintf("%s.%d", p.id.Process, i)
		if err := writeFile(filepath.Join(dir, name), block(name), true); err != nil {
			return err
		}
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// keepBusy writes to a folder or a block device in the background, and ends the process
// if that fails. Every process uses the same files or blocks, so a late write of one
// lands on the data of the next. It has flushed once when keepBusy returns.
func (p process) keepBusy(path string) error {
	write, err := slotWriter(path)
	if err != nil {
		return err
	}
	step := func(count int) error {
		return write(count%busySlots, block(fmt.Sprintf("%s busy %d", p.id.Process, count)), count%flushEvery == flushEvery-1)
	}
	for count := range flushEvery {
		if err := step(count); err != nil {
			return err
		}
	}
	go func() {
		for count := flushEvery; ; count++ {
			if err := step(count); err != nil {
				log.Fatal(err)
			}
			time.Sleep(20 * time.Millisecond)
		}
	}()
	return nil
}

// slotWriter returns a function that replaces a numbered file of a folder, or block of a device.
func slotWriter(path string) (func(slot int, data []byte, flush bool) error, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return func(slot int, data []byte, flush bool) error {
			return writeFile(filepath.Join(path, fmt.Sprint("busy.", slot)), data, flush)
		}, nil
	}
	device, err := os.OpenFile(path, os.O_WRONLY, 0)
	return func(slot int, data []byte, flush bool) error {
		if _, err := device.WriteAt(data, int64(slot)*blockSize); err != nil || !flush {
			return err
		}
		return device.Sync()
	}, err
}

func writeFile(path string, data []byte, flush bool) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil && flush {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}
