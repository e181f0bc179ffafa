package cleanup

import (
	"strings"
	"testing"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/guard"
	"github.com/picket-dev/picket/fence"
)

func TestWhatCouldMakeTwoWriters(t *testing.T) {
	held := []fence.PodUID{"db"}
	for name, c := range map[string]struct {
		remains guard.Remains
		stored  *core.Stored
		damaged bool
		held    []fence.PodUID
		want    string
	}{
		"nothing":                  {},
		"a ban on a pod that went": {stored: &core.Stored{Banned: []core.PodUID{"db"}}},
		"a fence of another boot":  {stored: &core.Stored{Fence: core.ReasonIsolated}},
		"armed":                    {remains: guard.Remains{Armed: true}, want: "is armed"},
		"fenced":                   {remains: guard.Remains{Armed: true, Fired: true}, want: "is fenced"},
		"fenced, the record lost":  {stored: &core.Stored{Fence: core.ReasonIsolated}, held: held, want: "is fenced"},
		"a released pod":           {stored: &core.Stored{Banned: []core.PodUID{"db"}}, held: held, want: "were released"},
		"a damaged state":          {damaged: true, held: held, want: "cannot be read"},
		"a hold and no file":       {held: held, want: "nothing shows"},
	} {
		if got := judge(c.remains, c.stored, c.damaged, c.held); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestPodOfEitherDriver(t *testing.T) {
	for _, cgroup := range []string{"pod12ab-34", "kubepods-pod12ab_34.slice", "kubepods-burstable-pod12ab_34.slice"} {
		if got := podOf(cgroup); got != "12ab-34" {
			t.Errorf("%s is pod %q", cgroup, got)
		}
	}
}

func TestOptionsThatCouldRemoveTheWrongFiles(t *testing.T) {
	for want, opts := range map[string]Options{
		"absolute":     {HostRoot: "/", StateDir: "", RunDir: "/run/picket"},
		"must differ":  {HostRoot: "/", StateDir: "/run/picket/", RunDir: "/run/picket"},
		"named picket": {HostRoot: "/", StateDir: "/var/lib", RunDir: "/run/picket", Purge: true},
	} {
		if err := opts.check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", opts, err, want)
		}
	}
}
