// Package doctor is `picket doctor`: it looks for what would keep picket from
// working, in the cluster or on one machine, and gives each finding its fix.
//
// The types of a [Report] are the command's JSON, so fields are only ever added.
package doctor

import (
	"fmt"
	"io"
	"slices"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/table"
)

const version = 1

// Report is the outcome of every check.
type Report struct {
	Version int `json:"version"`
	// Result is that of the gravest finding.
	Result   Result    `json:"result"`
	Summary  string    `json:"summary"`
	Findings []Finding `json:"findings"`
}

// Finding is one thing that a check has seen. A check that passes has one too.
type Finding struct {
	Check  Check  `json:"check"`
	Result Result `json:"result"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Check is the stable name of what is looked at.
type Check string

// The checks.
const (
	Agents      Check = "agents"
	Controllers Check = "controllers"
	Config      Check = "config"
	Ports       Check = "ports"
	Keys        Check = "keys"
	RBAC        Check = "rbac"
	Runtime     Check = "runtime"
	Cgroups     Check = "cgroups"
	Zones       Check = "zones"
	Webhooks    Check = "webhooks"
	API         Check = "api"
	Kernel      Check = "kernel"
	Reboots     Check = "reboots"
	Restore     Check = "restore"
)

// Result is how grave a finding is.
type Result string

// The results, from the mildest.
const (
	OK      Result = "ok"
	Warning Result = "warning"
	// Unknown is a check that could not be made.
	Unknown Result = "unknown"
	Failed  Result = "failed"
)

// findings collects those of one check.
type findings struct {
	check Check
	list  []Finding
}

func (f *findings) add(result Result, fix, format string, args ...any) {
	f.list = append(f.list, Finding{f.check, result, fmt.Sprintf(format, args...), fix})
}

// or returns the findings, or if there are none says what was found to be well.
func (f *findings) or(format string, args ...any) []Finding {
	if len(f.list) == 0 {
		f.add(OK, "", format, args...)
	}
	return f.list
}

// unread records that the evidence for the check could not be had.
func (f *findings) unread(what string, err error) {
	fix := "Run it again when the API answers."
	if kube.Classify(err) == kube.Refused {
		fix = "Run it again as someone who may, such as a cluster administrator."
	}
	f.add(Unknown, fix, "Cannot %s: %v", what, err)
}

func newReport(all ...[]Finding) Report {
	r := Report{Version: version, Result: OK, Findings: slices.Concat(all...)}
	count := map[Result]int{}
	for _, finding := range r.Findings {
		count[finding.Result]++
	}
	warnings := ""
	if count[Warning] > 0 {
		warnings = ", and " + table.Count(count[Warning], "warning")
	}
	switch {
	case count[Failed] > 0:
		r.Result, r.Summary = Failed, fmt.Sprintf("Found %s%s.", table.Count(count[Failed], "fault"), warnings)
	case count[Unknown] > 0:
		r.Result, r.Summary = Unknown, fmt.Sprintf("Found no fault%s, but %s could not be made.", warnings, table.Count(count[Unknown], "check"))
	case count[Warning] > 0:
		r.Result, r.Summary = Warning, fmt.Sprintf("Found no fault%s.", warnings)
	default:
		r.Summary = fmt.Sprintf("All %d checks pass.", len(all))
	}
	return r
}

// Print writes the report for people.
func (r Report) Print(w io.Writer) error {
	var page table.Page
	page.Line("%s", r.Summary)
	page.Break()
	page.Row("CHECK", "RESULT", "FINDING")
	for _, finding := range r.Findings {
		page.Row(string(finding.Check), string(finding.Result), finding.Detail)
		if finding.Fix != "" {
			page.Row(" ", " ", "Fix: "+finding.Fix)
		}
	}
	return page.Print(w)
}
