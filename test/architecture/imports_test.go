package architecture

import (
	"path"
	"slices"
	"strings"
	"testing"
)

const (
	internal = "agent/internal/"
	addons   = internal + "addon"
)

// within reports whether the package is one of the folders, or below one.
func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") })
}

// edge is one import. Both ends have lost the module's name, if they had it.
type edge struct {
	from, to string
	// own means that the imported package is picket's.
	own bool
}

// forbid fails for each import, by a package in the folders, that breaks the rule.
func forbid(t *testing.T, breaks func(edge) bool, folders ...string) {
	t.Helper()
	var patterns []string
	for _, folder := range folders {
		patterns = append(patterns, "./"+folder+"/...")
	}
	imports := list(t, `{{range .Imports}}{{$.ImportPath}}>{{.}} {{end}}`, patterns...)
	if len(imports) == 0 {
		t.Fatalf("%v import nothing", folders)
	}
	for _, pair := range imports {
		from, to, _ := strings.Cut(strings.TrimPrefix(pair, module), ">")
		to, own := strings.CutPrefix(to, module)
		if breaks(edge{from, to, own}) {
			t.Errorf("%s imports %s", from, to)
		}
	}
}

func TestRule1CoreImportsOnlyTheStandardLibraryAndSimOnlyCore(t *testing.T) {
	pure := []string{"cmp", "maps", "math", "net/netip", "slices", "strconv", "time"}
	forbid(t, func(e edge) bool { return !slices.Contains(pure, e.to) }, internal+"core")
	forbid(t, func(e edge) bool {
		standard := !e.own && !strings.Contains(e.to, ".")
		return !standard && !within(e.to, internal+"core", internal+"sim")
	}, internal+"sim")
}

func TestRule2SharedPackagesKnowNoProcess(t *testing.T) {
	shared := []string{internal + "api", internal + "config", internal + "telemetry", internal + "clock", internal + "table"}
	forbid(t, func(e edge) bool {
		// The package deploy has the version, and imports nothing.
		return e.own && !within(e.to, shared...) && e.to != internal+"core" && e.to != "deploy"
	}, shared...)
	// The controller imports add-ons, so they must not bring the node's packages either.
	forbid(t, func(e edge) bool { return e.to == "agent" || within(e.to, internal+"node") }, "agent/controller", addons)
}

func TestRule3AddonsKnowNoOtherAndFewKnowThem(t *testing.T) {
	addonOf := func(pkg string) string {
		below, found := strings.CutPrefix(pkg, addons+"/")
		if !found {
			return ""
		}
		name, _, _ := strings.Cut(below, "/")
		return name
	}
	forbid(t, func(e edge) bool {
		hostsAddons := e.from == "agent" || within(e.from, "agent/controller", "agent/cli")
		return addonOf(e.to) != "" && addonOf(e.to) != addonOf(e.from) && !hostsAddons
	}, "agent")
}

func TestNoNewFolderBesideTheLayout(t *testing.T) {
	layout := map[string][]string{
		".":              {"agent", "cmd", "deploy", "fence", "gossip", "test"},
		"agent":          {"cli", "controller", "internal"},
		"agent/internal": {"addon", "api", "clock", "config", "core", "node", "sim", "table", "telemetry"},
	}
	for _, pkg := range list(t, `{{.ImportPath}}`, "./...") {
		for dir := strings.TrimPrefix(pkg, module); dir != "."; dir = path.Dir(dir) {
			if allowed, fixed := layout[path.Dir(dir)]; fixed && !slices.Contains(allowed, path.Base(dir)) {
				t.Errorf("%s has no place in the layout of docs/development.md", dir)
			}
		}
	}
}
