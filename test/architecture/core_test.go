package architecture

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const core = internal + "core"

// check type-checks a package without its tests, and returns what its identifiers refer to.
func check(t *testing.T, folder string) (*types.Package, map[*ast.Ident]types.Object) {
	t.Helper()
	compiled := map[string]string{}
	for _, pair := range list(t, `{{.ImportPath}}={{.Export}}`, "-export", "-deps", "./"+folder) {
		name, file, _ := strings.Cut(pair, "=")
		compiled[name] = file
	}
	set := token.NewFileSet()
	var files []*ast.File
	for _, name := range list(t, `{{join .GoFiles " "}}`, "./"+folder) {
		file, err := parser.ParseFile(set, filepath.Join(root, folder, name), nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	config := types.Config{Importer: importer.ForCompiler(set, "gc", func(name string) (io.ReadCloser, error) { return os.Open(compiled[name]) })}
	info := types.Info{Uses: map[*ast.Ident]types.Object{}}
	pkg, err := config.Check(module+folder, set, files, &info)
	if err != nil {
		t.Fatal(err)
	}
	return pkg, info.Uses
}

// methods lists a package's methods, each as Type.Method.
func methods(pkg *types.Package) map[string]*types.Func {
	all := map[string]*types.Func{}
	for _, name := range pkg.Scope().Names() {
		if named, ok := pkg.Scope().Lookup(name).Type().(*types.Named); ok && named.Obj().Name() == name {
			for method := range named.Methods() {
				all[name+"."+method.Name()] = method
			}
		}
	}
	return all
}

// A method with a pointer receiver is taken to change state, unless it is listed here.
var onlyRead = []string{"Agent.Status", "Lease.Stamp", "Queue.Blocked", "Queue.Kept", "Record.AgentLeft"}

func TestRule4SimulatorCallsEveryMethodThatChangesTheCore(t *testing.T) {
	called := map[string]bool{}
	_, uses := check(t, internal+"sim")
	for _, object := range uses {
		if method, ok := object.(*types.Func); ok {
			called[method.FullName()] = true
		}
	}
	pkg, _ := check(t, core)
	changing := 0
	for name, method := range methods(pkg) {
		_, byPointer := method.Signature().Recv().Type().(*types.Pointer)
		if !byPointer || !method.Exported() || slices.Contains(onlyRead, name) {
			continue
		}
		if changing++; !called[method.FullName()] {
			t.Errorf("the simulator never calls %s", name)
		}
	}
	if changing == 0 {
		t.Error("the core has no method that changes state")
	}
}

func TestCoreReadsNoClock(t *testing.T) {
	clock := regexp.MustCompile(`^time\.(Now|Since|Until|Sleep|After\w*|Tick|New\w+)$`)
	_, uses := check(t, core)
	for _, object := range uses {
		if function, ok := object.(*types.Func); ok && clock.MatchString(function.FullName()) {
			t.Errorf("the core calls %s", function.FullName())
		}
	}
}

func TestCoresMapNamesMethodsThatExist(t *testing.T) {
	doc, err := os.ReadFile(filepath.Join(root, core, "doc.go"))
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(doc), "docs/protocol.md")
	named := regexp.MustCompile(`\w+\.\w+`).FindAllString(table, -1)
	if len(named) == 0 {
		t.Fatal("doc.go has no map")
	}
	pkg, _ := check(t, core)
	all := methods(pkg)
	for _, name := range named {
		if all[name] == nil {
			t.Errorf("doc.go names %s, which does not exist", name)
		}
	}
}
