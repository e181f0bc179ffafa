package status

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/picket-dev/picket/agent/internal/standing"
)

// printTable gives the verdict, a row for each node, and a sentence for each
// node that is not protected.
func printTable(w io.Writer, report standing.Report) error {
	var out bytes.Buffer
	fmt.Fprintf(&out, "%s\n\n", plain(report.Summary))
	table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = cmp.Or(plain(cell), "-")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // It writes to memory.
	}
	row("NODE", "PROTECTED", "STATE", "REASON", "AGE", "JURY")
	for _, node := range report.Nodes {
		protected, age := "no", ""
		if node.Protected {
			protected = "yes"
		}
		if node.State != standing.Absent {
			age = (time.Duration(node.AgeSeconds) * time.Second).String()
		}
		jury := make([]string, len(node.Jury))
		for i, name := range node.Jury {
			jury[i] = string(name)
		}
		row(string(node.Name), protected, string(node.State), string(node.Reason), age, strings.Join(jury, ","))
	}
	if err := table.Flush(); err != nil {
		return err
	}

	gap := "\n"
	for _, node := range report.Nodes {
		if node.Detail != "" {
			fmt.Fprintf(&out, "%s%s: %s\n", gap, plain(string(node.Name)), plain(node.Detail))
			gap = ""
		}
	}
	_, err := out.WriteTo(w)
	return err
}

// plain keeps text that came from the cluster from steering the terminal.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
