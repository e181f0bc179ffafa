// Package suggest words the commands that a report tells people to run next.
package suggest

import (
	"os"
	"path/filepath"

	"github.com/picket-dev/picket/agent/internal/table"
)

// DefaultNamespace is where picket runs unless a flag says otherwise.
const DefaultNamespace = "picket-system"

// Target is the install that a report is about, as the flags have named it. A suggested
// command repeats them, since without them it would act on another cluster.
type Target struct{ Kubeconfig, Context, Namespace string }

// Program is the name by which this program was called: picket, or kubectl picket.
func Program() string {
	if filepath.Base(os.Args[0]) == "kubectl-picket" {
		return "kubectl picket"
	}
	return "picket"
}

// Picket completes one of picket's commands. Names in it must have gone through [table.Word].
func (t Target) Picket(command string) string {
	if t.Namespace != DefaultNamespace {
		command += flag("-n", t.Namespace)
	}
	return Program() + " " + command + t.cluster()
}

// Kubectl completes one of kubectl's commands. The namespace is empty for a kind that has none.
func (t Target) Kubectl(namespace, command string) string {
	return "kubectl" + flag("-n", namespace) + " " + command + t.cluster()
}

func (t Target) cluster() string {
	return flag("--kubeconfig", t.Kubeconfig) + flag("--context", t.Context)
}

func flag(name, value string) string {
	if value == "" {
		return ""
	}
	return " " + name + " " + table.Word(value)
}
