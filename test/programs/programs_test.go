package programs

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestProgramsRun(t *testing.T) {
	if err := NeedRoot(); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	for _, command := range []string{
		"containerd --version", "runc --version", "ptp", "etcd --version", "nft --version",
		"iptables -m conntrack --help", "conntrack --version", "busybox true", "kubelet --version",
	} {
		words := strings.Fields(command)
		t.Run(words[0], func(t *testing.T) {
			t.Parallel()
			path, err := Path(t.Context(), words[0])
			if err != nil {
				t.Fatal(err)
			}
			if out, err := exec.Command(path, words[1:]...).CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", command, err, out)
			}
		})
	}
}

func TestContainerd2Runs(t *testing.T) {
	dir, err := Containerd2(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command(filepath.Join(dir, "containerd"), "--version").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "containerd/v2") {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestMissingToolIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv(CacheEnv, t.TempDir())
	for bundle, tool := range map[string]string{"etcd": "apt-get", "kubernetes": "micromamba"} {
		if _, err := Root(t.Context(), bundle); err == nil || !strings.Contains(err.Error(), tool+" is missing") {
			t.Errorf("%s: got %v, want an error that names %s", bundle, err, tool)
		}
	}
}

func TestOnlyLibrariesComeAlong(t *testing.T) {
	plan := "Inst libc6 [2.36-9] (2.36-10)\nInst libnftnl11 (1.2.4)\nInst netbase (6.4)\nInst nftables (1.0.6)\nConf libfoo (1)\n"
	got := bundle{debian: []string{"nftables"}}.wanted(plan)
	if want := []string{"nftables", "libnftnl11"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
