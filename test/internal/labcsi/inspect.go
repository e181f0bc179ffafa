package labcsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/picket-dev/picket/test/lab"
)

// BlockSize is the unit in which snapshots are compared.
const BlockSize = 4096

// Block is one block of a disk, or of a file in an NFS volume.
type Block struct {
	// File is empty for a disk.
	File  string
	Index int64
}

func (b Block) String() string { return strings.TrimPrefix(fmt.Sprint(b.File, ":", b.Index), ":") }

// Snapshot holds a hash of each block that had reached a volume's storage at one time.
type Snapshot map[Block]uint64

var seed = maphash.MakeSeed()

// Snapshot reads the volume at its storage, past every cut and every node's cache.
func (d *Driver) Snapshot(disk string) (Snapshot, error) {
	if made, err := d.disk(disk); err == nil && made.copyBack != nil {
		ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
		defer cancel()
		if err := made.copyBack(ctx); err != nil {
			return nil, err
		}
	}
	s, root := Snapshot{}, d.Image(disk)
	return s, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(s.add(strings.TrimPrefix(path, root), f), f.Close())
	})
}

// add ends with a short or empty block, so that an empty file counts too.
func (s Snapshot) add(file string, r io.Reader) error {
	data := make([]byte, BlockSize)
	for index := int64(0); ; index++ {
		n, err := io.ReadFull(r, data)
		s[Block{file, index}] = maphash.Bytes(seed, data[:n])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Changed lists the blocks that differ in a later snapshot, or that only one of the two has.
func (s Snapshot) Changed(later Snapshot) []Block {
	var changed []Block
	for block, hash := range s {
		if now, ok := later[block]; !ok || now != hash {
			changed = append(changed, block)
		}
	}
	for block := range later {
		if _, ok := s[block]; !ok {
			changed = append(changed, block)
		}
	}
	slices.SortFunc(changed, func(a, b Block) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Index, b.Index)) })
	return changed
}

// Check has e2fsck examine an ext4 disk that is not mounted. It repairs nothing.
func (d *Driver) Check(ctx context.Context, disk string) error {
	return run(ctx, []string{"e2fsck", "-f", "-n"}, d.Image(disk))
}

// Files returns the files that the volume's next owner would find at its top. It mounts a
// copy of a disk, on the storage host, so that replaying the journal changes nothing.
func (d *Driver) Files(ctx context.Context, name string) (_ map[string][]byte, err error) {
	disk, err := d.disk(name)
	if err != nil {
		return nil, err
	}
	if disk.Format.Folder() {
		return readFiles(disk.Path)
	}
	storage, err := d.Storage(ctx)
	if err != nil {
		return nil, err
	}
	image, dir := disk.Path+".copy", "/run/copy-of-"+name
	if _, err := storage.Run(ctx, "cp", "--sparse=always", disk.Path, image); err != nil {
		return nil, err
	}
	// mount's own loop option asks every loop device for its status, and a sealed one never answers.
	device, err := newLoop(image)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, unmount(ctx, storage.Node, dir), device.Close(ctx), os.Remove(image)) }()
	if err := mount(ctx, storage.Node, dir, disk.mountArgs(device.Source())...); err != nil {
		return nil, err
	}
	return readFiles(storage.Path(dir))
}

func readFiles(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	files := map[string][]byte{}
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			content, readErr := os.ReadFile(filepath.Join(dir, entry.Name()))
			files[entry.Name()], err = content, errors.Join(err, readErr)
		}
	}
	return files, err
}
