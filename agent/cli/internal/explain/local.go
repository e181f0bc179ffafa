package explain

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/picket-dev/picket/agent/cli/internal/suggest"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/journal"
	"github.com/picket-dev/picket/agent/internal/table"
)

// agentTimeout is how long a hung agent may keep the journal waiting.
const agentTimeout = 2 * time.Second

// Machine says where to find this machine's agent and its files.
type Machine struct {
	StateDir string
	// Port is the agent's, or zero for the default.
	Port uint16
	// Node, if set, is the node that the caller takes this machine for.
	Node core.NodeName
}

// Local explains this machine from its journal and its agent. Either is enough, and no API is asked.
func Local(ctx context.Context, m Machine, target suggest.Target) (Explanation, error) {
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	e := Explanation{Version: version, now: time.Now(), Blockers: []Blocker{}}
	report, agentErr := standing.Local(ctx, m.Port)
	j, journalErr := journal.Read(m.StateDir)
	if journalErr != nil && agentErr != nil {
		return e, errors.Join(agentErr, journalErr)
	}
	// Only root may read the file. The agent tells anyone the same, less the names of pods.
	if journalErr != nil && standing.Ask(ctx, m.Port, journal.Route, &j) != nil {
		e.Gaps = append(e.Gaps, fmt.Sprintf("its journal (%v)", journalErr))
	}
	e.Gaps = append(e.Gaps, damage(j)...)
	e.Timeline = lastEpisode(fromJournal(j))
	if name := "NODE"; index(e.Timeline, fenced) >= 0 {
		if agentErr == nil {
			name = table.Word(report.Nodes[0].Name)
		}
		e.Gaps = append(e.Gaps, "what only the API knows. With a kubeconfig, run: "+target.Picket("explain "+name))
	}

	if agentErr != nil {
		e.Summary = "No agent answers on this machine. This is from its journal alone."
		e.Blockers = append(e.Blockers, Blocker{
			reasonNotRunning, agentErr.Error(), "A fence outlives its agent, so pods may still be held. Look for the cause:", "picket doctor --local",
		})
		return e, nil
	}
	node := report.Nodes[0]
	if m.Node != "" && !strings.EqualFold(string(m.Node), string(node.Name)) {
		return e, fmt.Errorf("this machine is %s, not %s", node.Name, m.Node)
	}
	e.Node, e.Summary = &node, summary(node)
	if !node.Protected {
		b := advise(node, target)
		switch node.Reason {
		case core.ReasonIsolated, core.ReasonRevoked, core.ReasonMajorityLost:
			b.Advice, b.Command = "Restore its network, and it rejoins by itself. To see what it cannot reach:", "picket doctor --local"
		case core.ReasonFenceIncomplete:
			b.Advice, b.Command = "Free what is stuck, or reboot the machine. Its pods may still write. To list stuck tasks:", "ps -eo pid,stat,wchan,cmd | grep ' D'"
		}
		e.Blockers = append(e.Blockers, b)
	}
	e.Blockers = append(e.Blockers, volumeBlockers(node)...)
	return e, nil
}
