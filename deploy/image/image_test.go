package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// program writes the least that counts as a static program for amd64: an ELF header.
func program(t *testing.T) string {
	t.Helper()
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT)}
	copy(header.Ident[:], append([]byte(elf.ELFMAG), byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)))
	content, err := binary.Append(nil, binary.LittleEndian, header)
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "picket")
	if err := os.WriteFile(path, content, 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestImageIsReproducibleAndLoads(t *testing.T) {
	spec := Picket(program(t))
	path := filepath.Join(t.TempDir(), "dist", "image.tar")
	var builds [2][]byte
	for i := range builds {
		err := spec.Write(path)
		if err != nil {
			t.Fatal(err)
		}
		if builds[i], err = os.ReadFile(path); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(builds[0], builds[1]) {
		t.Error("two builds differ")
	}
	tag, err := name.NewTag(PicketTag)
	if err != nil {
		t.Fatal(err)
	}
	img, err := tarball.ImageFromPath(path, &tag)
	if err != nil {
		t.Fatal(err)
	}
	config, err := img.ConfigFile()
	if err != nil || !slices.Equal(config.Config.Entrypoint, []string{"/picket"}) {
		t.Errorf("got %+v, %v; want the entrypoint /picket", config, err)
	}
}

func TestOnlyProgramsAreAccepted(t *testing.T) {
	err := Picket("image.go").Write(filepath.Join(t.TempDir(), "image.tar"))
	if err == nil || !strings.Contains(err.Error(), "not a Linux program") {
		t.Errorf("got %v, want a refusal", err)
	}
}
