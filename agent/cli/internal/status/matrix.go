package status

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

const (
	// smallCluster is shown whole. Of a larger one only the ends of broken links
	// are, and only up to roomyMatrix, beyond which the columns lose their spacing.
	smallCluster = 12
	roomyMatrix  = 32
)

// matrix shows who hears whom, if all is asked for or a link is broken. Columns are
// numbered like the rows, with the digits stacked, so names of any length fit.
func matrix(page *table.Page, nodes []standing.Node, all bool) {
	involved := map[core.NodeName]bool{}
	for _, node := range nodes {
		if node.Hearing != nil {
			for _, name := range node.Hearing.Unheard {
				involved[node.Name], involved[name] = true, true
			}
		}
	}
	total := len(nodes)
	switch {
	case all:
	case len(involved) == 0:
		return
	case len(involved) > roomyMatrix:
		page.Line("Links are broken among %d nodes. --matrix shows them all.", len(involved))
		return
	case total > smallCluster:
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(n standing.Node) bool { return !involved[n.Name] })
	}

	digits, nameWidth, space := len(strconv.Itoa(len(nodes))), 0, " "
	for _, node := range nodes {
		nameWidth = max(nameWidth, len(node.Name))
	}
	if len(nodes) > roomyMatrix {
		space = ""
	}
	line := func(number string, name core.NodeName, cell func(column int) byte) {
		var cells strings.Builder
		for column := range nodes {
			cells.WriteString(string(cell(column)) + space)
		}
		page.Line("%*s %-*s  %s", digits, number, nameWidth, name, &cells)
	}

	page.Line("Does the row hear the column?  . yes   X no   ? no recent word   blank: they do not talk")
	for digit := range digits {
		line("", "", func(column int) byte { return fmt.Sprintf("%*d", digits, column+1)[digit] })
	}
	for i, row := range nodes {
		line(strconv.Itoa(i+1), row.Name, func(column int) byte { return cell(row, nodes[column]) })
	}
	if hidden := total - len(nodes); hidden > 0 {
		page.Line("Not shown: %s with no broken link. --matrix shows all.", table.Count(hidden, "node"))
	}
}

func cell(row, column standing.Node) byte {
	switch h := row.Hearing; {
	case row.Name == column.Name:
		return '\\'
	case h == nil && (slices.Contains(row.Jury, column.Name) || slices.Contains(column.Jury, row.Name)):
		return '?'
	case h != nil && slices.Contains(h.Unheard, column.Name):
		return 'X'
	case h != nil && slices.Contains(h.Hears, column.Name):
		return '.'
	}
	return ' '
}
