package labcsi

import (
	"errors"
	"os"
	"slices"
	"testing"
)

func TestSnapshotsShowWhatChanged(t *testing.T) {
	d := &Driver{dir: t.TempDir()}
	write := func(name string, content []byte) error { return os.WriteFile(d.Image(name), content, 0o600) }
	snapshot := func(disk string) Snapshot {
		s, err := d.Snapshot(disk)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	image := make([]byte, 4*BlockSize)
	if err := errors.Join(write("disk", image), os.Mkdir(d.Image("folder"), 0o700), write("folder/kept", image), write("folder/gone", nil)); err != nil {
		t.Fatal(err)
	}
	before := map[string]Snapshot{"disk": snapshot("disk"), "folder": snapshot("folder")}

	image[BlockSize-1], image[3*BlockSize] = 1, 1
	if err := errors.Join(write("disk", image), os.Remove(d.Image("folder/gone")), write("folder/new", nil)); err != nil {
		t.Fatal(err)
	}
	for disk, want := range map[string][]Block{"disk": {{"", 0}, {"", 3}}, "folder": {{"/gone", 0}, {"/new", 0}}} {
		if got := before[disk].Changed(snapshot(disk)); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", disk, got, want)
		}
	}
}
