package hostpath

import (
	"os"
	"testing"
)

func TestResolveStaysUnderTheRoot(t *testing.T) {
	root := t.TempDir()
	if err := os.Mkdir(root+"/var", 0o755); err != nil {
		t.Fatal(err)
	}
	for link, target := range map[string]string{"/var/run": "/run", "/var/up": "../../../srv", "/loop": "/loop"} {
		if err := os.Symlink(target, root+link); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]string{"/var/run/a.sock": "/run/a.sock", "/var/up/x": "/srv/x", "/var/x": "/var/x", "/loop": "/loop"} {
		if got := Resolve(root, name); got != root+want {
			t.Errorf("Resolve(%q) = %q, want %q", name, got, root+want)
		}
	}
}
