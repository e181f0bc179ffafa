package sim

import (
	"slices"

	"github.com/picket-dev/picket/agent/internal/core"
)

// storage is the kind of a workload's volume.
type storage string

const (
	// blockVolume is attached from one server, which is behind the node's cable, as with iSCSI.
	blockVolume storage = "volume"
	// share is a filesystem from that server, which all of a node's pods use together, as with NFS.
	share storage = "share"
	// directDisk is beyond any seal, as with Fibre Channel.
	directDisk storage = "disk"
	// opaque is behind the cable too, and has a transport that picket does not know.
	opaque storage = "opaque"
)

func (s storage) sealable() bool   { return s == blockVolume || s == share }
func (s storage) attachable() bool { return s != "" && s != share }

// mount is what a node's kernel has of a pod's volume.
type mount struct {
	// started means that the present agent has seen the pod run, and queued that writes of it are still on the node.
	started, queued bool
	sealed          bool
	// spent means that the volume has been shut down, or that its queue is being failed.
	spent bool
}

func (p *pod) storage() storage {
	if p.workload == nil {
		return ""
	}
	return p.workload.storage
}

// writeBack lets a stopped pod's queued writes arrive, if anything lets them. The server shuts nobody out.
func (p *pod) writeBack() {
	reachable := p.storage() == directDisk || p.node.access != accessCut
	if p.queued && p.process != running && reachable && !p.sealed && !p.gated() {
		p.queued = false
		p.node.w.checkWrite(p)
	}
}

// neighbours lists the pods whose queues fail with this one's, itself included.
func (p *pod) neighbours() []*pod {
	return slices.DeleteFunc(slices.Clone(p.node.pods), func(other *pod) bool {
		return other != p && (!other.present || p.storage() != share || other.storage() != share)
	})
}

func (p *pod) survey(into *core.Survey) {
	v := core.Volume{Name: p.workload.name, Pods: []core.PodUID{p.uid}, Fails: []string{string(p.uid)}, Stalls: []string{"server"}}
	switch p.storage() {
	case share:
		v.Fails = []string{"share"}
	case directDisk:
		v.Direct, v.Stalls = true, nil
	case opaque:
		v.Direct, v.Stalls, v.Obstacle = true, nil, core.ReasonUnknownTransport
	}
	into.Volumes = append(into.Volumes, v)
}

// surveyRuntime says whether the pod has started, and where its runtime runs it.
func (p *pod) surveyRuntime(into *core.Survey) {
	switch {
	case !p.started:
		return
	case p.strays():
		into.Outside = append(into.Outside, p.uid)
	case p.workload.runtime == ownRuntime:
		into.Inside = append(into.Inside, p.uid)
	}
	into.Started = append(into.Started, p.uid)
}

// guardVolume does to a pod's volume what the real fence does, and adds that to the account.
func (f *fence) guardVolume(p *pod, progress *core.Progress) {
	say := func(what string) { p.node.w.say(p.node.name, "the volume of %s %s", p.uid, what) }
	promised := f.action(p) != core.Run && slices.Contains(f.order.Sealed, p.uid)
	discarded := f.action(p) == core.Discard
	alone := !slices.ContainsFunc(p.neighbours(), func(other *pod) bool { return f.action(other) != core.Discard })
	switch {
	case p.spent:
	case p.storage() == directDisk && alone && !f.storageHangs:
		p.spent, p.queued = true, false
		say("is shut down")
	case p.storage().sealable() && !p.sealed && (promised || alone):
		p.sealed = true
		say("is sealed")
	case p.sealed && !promised && !discarded && f.author != nil:
		p.sealed = false
		say("is unsealed")
	}
	p.spent = p.spent || p.sealed && alone
	if p.sealed {
		progress.Sealed = append(progress.Sealed, p.uid)
	}
	switch {
	case p.sealed && p.spent && f.storageHangs, p.sealed && discarded && !promised && !alone:
		progress.Stuck = append(progress.Stuck, core.StuckVolume{Volume: p.workload.name})
	case p.sealed && p.spent:
		p.sealed, p.queued = false, false
		say("has its queue failed, and is unsealed")
	case !p.sealed && !p.spent && (promised || discarded):
		progress.Unsafe = append(progress.Unsafe, p.uid)
	}
}
