// Package plan is `picket plan`: what a fence of a node would do to each of its pods,
// and where the guarantee is weaker. Modes and fates come from the code that the
// agent and the controller run. It only reads.
//
// The types of a [Plan] are the command's JSON, so fields are only ever added.
package plan

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/attach"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

const version = 1

// Plan is the forecast for one node.
type Plan struct {
	Version int           `json:"version"`
	Summary string        `json:"summary"`
	Node    standing.Node `json:"node"`
	Pods    []Pod         `json:"pods"`
	// Notes say what limits the forecast as a whole.
	Notes []string `json:"notes,omitempty"`
}

// Pod is the forecast for one pod.
type Pod struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Mode      core.Mode `json:"mode"`
	// Origin is what gave it that mode, and Why says so for people.
	Origin pods.Origin `json:"origin"`
	Why    string      `json:"why"`
	Action Action      `json:"action"`
	// Released means that picket deletes it, so that its owner replaces it.
	Released bool `json:"released"`
	// Kept says why one of its volumes stands in the way of that, if one does.
	Kept     core.Reason `json:"kept,omitempty"`
	Warnings []Warning   `json:"warnings"`
}

// Action is what the fence does to a pod.
type Action string

// The actions.
const (
	Spared Action = "spared"
	Paused Action = "paused"
	Killed Action = "killed"
)

var actions = map[core.Action]Action{core.Run: Spared, core.Pause: Paused, core.Kill: Killed, core.Discard: Killed}

func (f facts) plan() Plan {
	p := Plan{Version: version, Node: f.standing, Pods: []Pod{}, Notes: f.notes}
	room := newRoom(f.nodes, f.pods, string(f.standing.Name))
	bound := slices.DeleteFunc(slices.Clone(f.pods), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != string(f.standing.Name) })
	// The scheduler, too, gives room to pods of higher priority first.
	slices.SortStableFunc(bound, func(a, b *corev1.Pod) int { return cmp.Compare(priority(b), priority(a)) })
	count := map[Action]int{}
	released, estimated := 0, false
	ceph := attach.FindCephFencing(bound)
	p.Node.NamePods(bound)
	for _, object := range bound {
		s := f.forecast(object)
		s.ceph, estimated = ceph, estimated || s.estimated && s.Mode != core.ModeExempt
		if s.Released {
			released++
		}
		// A pod that is terminating already has no successor to wait for, or has it now.
		if s.Released && object.DeletionTimestamp == nil {
			s.homeless = room.place(object, s.volumes)
		}
		count[actions[s.Action]]++
		p.Pods = append(p.Pods, Pod{
			Namespace: object.Namespace, Name: object.Name, Mode: s.Mode, Origin: s.source.Origin, Why: why(s.source),
			Action: actions[s.Action], Released: s.Released, Kept: s.Kept.Reason, Warnings: s.warnings(),
		})
	}
	slices.SortFunc(p.Pods, func(a, b Pod) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	if estimated {
		p.Notes = append(p.Notes, "no armed agent has examined the volumes, so they are judged by what the API says of them.")
	}

	outcome := fmt.Sprintf("stop %d of its %s", count[Killed]+count[Paused], table.Count(len(p.Pods), "pod"))
	if f.standing.Protected {
		p.Summary = fmt.Sprintf("Cut off now, %s would %s within %s, and picket would release %d after about %s.",
			p.Node.Name, outcome, f.timing.Term, released, (f.timing.Term + f.timing.Margin).Round(100*time.Millisecond))
	} else {
		p.Summary = fmt.Sprintf("%s is not protected (%s). If it were, and were cut off, it would %s, and picket would release %d.",
			p.Node.Name, p.Node.Reason, outcome, released)
	}
	return p
}

func priority(pod *corev1.Pod) int32 { return *cmp.Or(pod.Spec.Priority, new(int32)) }

// origins says for people what gave a pod its mode.
var origins = map[pods.Origin]string{
	pods.OriginOwnNamespace:   "picket's own",
	pods.OriginPodLabel:       "its label",
	pods.OriginStatic:         "static pod",
	pods.OriginDaemonSet:      "DaemonSet pod",
	pods.OriginNamespaceLabel: "its namespace's label",
	pods.OriginToleration:     "tolerates a lost node",
	pods.OriginStorage:        "part of a storage system",
	pods.OriginDefault:        "defaultMode",
}

func why(source pods.Source) string {
	if source.Origin == pods.OriginRule {
		return fmt.Sprintf("rule %d of the config", source.Rule)
	}
	return cmp.Or(origins[source.Origin], string(source.Origin))
}

// Print writes the plan for people. A warning is spelt out once, however many pods have it.
func (p Plan) Print(w io.Writer) error {
	var page table.Page
	page.Line("%s", p.Summary)
	page.Break()
	if len(p.Pods) > 0 {
		page.Row("POD", "MODE", "WHY", "FENCE", "THEN", "WARNINGS")
	}
	var order []Warning
	have := map[Warning][]string{}
	for _, pod := range p.Pods {
		name, codes := pod.Namespace+"/"+pod.Name, ""
		for _, warning := range pod.Warnings {
			if have[warning] == nil {
				order = append(order, warning)
			}
			have[warning] = append(have[warning], name)
			codes += "," + string(warning.Code)
		}
		page.Row(name, string(pod.Mode), pod.Why, string(pod.Action), pod.then(), codes[min(len(codes), 1):])
	}
	for _, warning := range order {
		page.Break()
		page.Line("%s: %s", warning.Code, table.List(have[warning], 2))
		page.Line("  %s", warning.Detail)
		page.Line("  Fix: %s", warning.Fix)
	}
	page.Break()
	for _, note := range p.Notes {
		page.Line("Note: %s", note)
	}
	return page.Print(w)
}

func (p Pod) then() string {
	switch {
	case p.Released:
		return "replaced"
	case p.Kept != "" && p.Action == Spared:
		return "kept, runs on"
	case p.Kept != "":
		return "kept, waits for the node"
	case p.Action == Spared:
		return "runs on"
	}
	return "waits for the node"
}
