package doctor

import "github.com/picket-dev/picket/agent/internal/table"

// webhooks fails for one that blocks a failover, and warns of one that delays or may block it.
func (p patient) webhooks() []Finding {
	f := findings{check: Webhooks}
	for _, w := range p.Admission.Webhooks {
		result := Warning
		if len(w.Blocks) > 0 {
			result = Failed
		}
		f.add(result, w.Remedy+": "+p.Kubectl("", w.Edit()), "%s", w.Detail)
	}
	for _, err := range p.Admission.Unread {
		f.unread("judge every webhook", err)
	}
	if p.Admission.Count == 0 {
		return f.or("There is no admission webhook.")
	}
	return f.or("Of %s, none would hold up a failover.", table.Count(p.Admission.Count, "webhook"))
}
