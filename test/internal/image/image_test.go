package image

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/picket-dev/picket/test/programs"
)

func TestImageIsReproducibleAndLoads(t *testing.T) {
	binary, err := programs.Path(t.Context(), "busybox")
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "dist", "image.tar")
	var builds [2][]byte
	for i := range builds {
		if err := Picket(binary).Write(path); err != nil {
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
