package codec

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const maxFile = 16 << 20

// envelope wraps a file's content. The checksum is over Data's exact bytes.
type envelope struct {
	header
	Kind   string          `json:"kind"`
	SHA256 string          `json:"sha256"`
	Data   json.RawMessage `json:"data"`
}

// fileFormat is one kind of file, which holds a T.
type fileFormat[T any] struct {
	kind    string
	version uint64
	check   func(*T) error
	// needs returns the version in which to write a value. If it is nil, that is the latest.
	needs func(*T) uint64
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// encode refuses what decode would, so a good file is never replaced by one
// that does not open.
func (f fileFormat[T]) encode(v *T) ([]byte, error) {
	if err := f.check(v); err != nil {
		return nil, err
	}
	content, err := json.Marshal(v)
	if err != nil {
		return nil, malformed(err)
	}
	version := f.version
	if f.needs != nil {
		version = f.needs(v)
	}
	data, err := json.Marshal(envelope{header{version}, f.kind, checksum(content), content})
	if err != nil {
		return nil, malformed(err)
	}
	if len(data) >= maxFile {
		return nil, fmt.Errorf("%w: over %d bytes", ErrOversized, maxFile)
	}
	return append(data, '\n'), nil
}

func (f fileFormat[T]) decode(data []byte) (*T, error) {
	e, err := decode[envelope](data, maxFile, f.version)
	switch {
	case err != nil:
		return nil, err
	case e.Kind != f.kind:
		return nil, fmt.Errorf("%w: its kind is %.60q", ErrMalformed, e.Kind)
	case e.SHA256 != checksum(e.Data):
		return nil, fmt.Errorf("%w: the checksum does not match", ErrMalformed)
	}
	var v T
	if err := json.Unmarshal(e.Data, &v); err != nil {
		return nil, malformed(err)
	}
	if err := f.check(&v); err != nil {
		return nil, err
	}
	return &v, nil
}

func (f fileFormat[T]) save(path string, v *T) error {
	data, err := f.encode(v)
	if err == nil {
		err = writeDurably(path, data)
	}
	if err != nil {
		return fmt.Errorf("save %s file %s: %w", f.kind, path, err)
	}
	return nil
}

// load returns nil only when the file does not exist. An empty one is damaged.
func (f fileFormat[T]) load(path string) (*T, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	v, err := f.decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s file %s: %w", f.kind, path, err)
	}
	return v, nil
}

// writeDurably leaves the old content or the new after a power cut, and the new
// once it has returned nil. A rename is durable only when its folder is synced.
func writeDurably(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := makeDir(dir); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err != nil {
		return errors.Join(err, file.Cleanup())
	}
	return SyncDir(dir)
}

// makeDir is os.MkdirAll with each new folder made durable.
func makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the names in a folder outlast a power cut.
func SyncDir(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
