package doctor

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// zones asks of each zone whether its loss would be followed by a release, with the juries as they are.
func (p patient) zones() []Finding {
	f := findings{check: Zones}
	zoneOf, members := map[core.NodeName]string{}, map[string][]core.NodeName{}
	for _, node := range p.Nodes {
		name, zone := core.NodeName(node.Name), node.Labels[corev1.LabelTopologyZone]
		zoneOf[name], members[zone] = zone, append(members[zone], name)
	}
	if len(members) < 2 {
		return f.or("The nodes are in one zone, so only the loss of a minority of them fails over.")
	}
	if unlabelled := members[""]; len(unlabelled) > 0 {
		f.add(Warning, p.Kubectl("", "label node "+table.Word(unlabelled[0])+" "+corev1.LabelTopologyZone+"=ZONE"),
			"%s: no zone label, which picket takes for a zone of its own.", table.List(unlabelled, 3))
	}
	for _, zone := range slices.Sorted(maps.Keys(members)) {
		stranded := slices.DeleteFunc(slices.Clone(members[zone]), func(name core.NodeName) bool {
			jury, outside := p.leases[name].Jury, 0
			for _, juror := range jury {
				if zoneOf[juror.Node] != zone {
					outside++
				}
			}
			return len(jury) == 0 || outside >= jury.Votes()
		})
		if len(stranded) > 0 {
			f.add(Warning, "Spread the nodes over three zones or more, none with over two thirds of them.",
				"If the zone %q is lost, too few jurors are left to release the pods of %s.", zone, table.List(stranded, 3))
		}
		outside := func(host string) bool {
			its, isNode := zoneOf[core.NodeName(host)]
			return !isNode || its != zone
		}
		if len(p.Controllers) > 0 && !slices.ContainsFunc(p.Controllers, outside) {
			f.add(Warning, "Run a controller in another zone. To spread them again: "+p.Kubectl(p.Namespace, "rollout restart deployment picket-controller"),
				"Every controller is in the zone %q. If that is lost, nothing releases its pods.", zone)
		}
	}
	return f.or("The loss of any one of the %d zones leaves enough jurors and a controller.", len(members))
}
