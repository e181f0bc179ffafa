package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/attach"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
)

// Warning is one way in which a pod gets less than the whole guarantee.
type Warning struct {
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"`
}

// Code is the stable name of a warning.
type Code string

// The warnings.
const (
	BadLabel      Code = "BadLabel"
	Exempt        Code = "Exempt"
	NoOwner       Code = "NoOwner"
	CannotMove    Code = "CannotMove"
	PausedVolume  Code = "PausedVolume"
	PauseLimit    Code = "PauseLimit"
	NetworkVolume Code = "NetworkVolume"
	Unverifiable  Code = "Unverifiable"
	HostData      Code = "HostData"
	Privileged    Code = "Privileged"
	LostMajority  Code = "LostMajority"
	NoRoom        Code = "NoRoom"
	Unfenceable   Code = "Unfenceable"
	NotListed     Code = "NotListed"
	StoragePace   Code = "StoragePace"
	Blocklist     Code = "Blocklist"
)

// subject is a pod with all that has been decided about it.
type subject struct {
	core.Pod
	core.Fate
	object  *corev1.Pod
	source  pods.Source
	volumes []*corev1.PersistentVolume
	disks   []volume
	ceph    attach.CephFencing
	// estimated means that its fate rests on the API's account of its volumes, and not the node's.
	estimated bool
	// homeless says why no other node would take its replacement.
	homeless string
}

func (s subject) warnings() []Warning {
	warnings := []Warning{}
	warn := func(applies bool, code Code, detail, fix string) {
		if applies {
			warnings = append(warnings, Warning{code, detail, fix})
		}
	}
	label := "label it " + pods.ModeLabel
	for _, invalid := range s.source.Invalid {
		warn(true, BadLabel, "picket has "+invalid.String()+".", "correct the label.")
	}
	warnings = append(warnings, s.keptWarnings()...)
	if s.Action == core.Run {
		warn(!s.Pinned && s.Kept.Reason == "", Exempt, "It is neither stopped nor released. If Kubernetes or a person replaces it, two copies run.",
			label+"=pause, unless it settles partitions by itself.")
		return warnings
	}

	warn(!s.Owned && !s.Pinned, NoOwner, "Nothing would recreate it, so it is not deleted. It is down until the node is back.",
		"run it from a StatefulSet or a Deployment.")
	warn(s.Tied && !s.Pinned, CannotMove, "Only this node can run it, so it is marked not ready and is not deleted. It restarts when the node is back.",
		"none is needed if a replica elsewhere takes over. Otherwise give it a volume and a selector that another node fits.")
	warn(s.Mode == core.ModePause && s.givesUpDisks() && s.writesBy(directDisk), PausedVolume,
		"No packet filter reaches one of its volumes, so that is shut down, and the pod is killed and not paused.",
		"keep its data on a volume that is attached over the network.")
	warn(s.Action == core.Pause && s.givesUpDisks() && s.writesBy(unknownDisk), PausedVolume,
		"Its volumes are sealed while it is paused. If no packet filter reaches one, as on Fibre Channel or a cloud disk, that is shut down and the pod is killed.",
		"none is needed if its driver attaches volumes over the network.")
	warn(s.Action == core.Pause && s.PauseLimit > 0, PauseLimit,
		fmt.Sprintf("Its probes forgive a pause of %s. After that it is killed, not resumed.", s.PauseLimit.Truncate(time.Second)),
		"raise the probes' failureThreshold.")
	warn(s.estimated && s.writesBy(networkFiles), NetworkVolume,
		"Its network filesystem is sealed if an agent can tell how the client reaches the server. Otherwise the pod runs on, and is not released.",
		"run this again once the node's agent is armed.")
	_, unverifiable := s.unstoppable(unknownDisk)
	warn(s.estimated && unverifiable, Unverifiable,
		"A raw block volume, or one that is neither ext4 nor xfs, can be fenced only if it is attached over the network. Otherwise the pod runs on, and is not released.",
		"run this again once the node's agent is armed.")
	warn(s.Released && s.uses(func(v attach.Volume) bool { return v.Driver == longhornDriver }), StoragePace,
		"Longhorn ignores the out-of-service taint, and gives up on a node only once Kubernetes marks it NotReady, by default after 40 to 50s. The replacement waits for that.",
		"shorten kube-controller-manager's --node-monitor-grace-period, or accept the wait.")
	warn(s.Released && s.uses(func(v attach.Volume) bool { return slices.Contains(cloudDrivers, v.Driver) }), StoragePace,
		"Its replacement waits until the cloud has detached its disk from a machine that may not answer, and has attached it to another.",
		"measure that time, which picket cannot shorten.")
	warn(s.Released && s.uses(s.ceph.Blocklists), Blocklist,
		"Ceph CSI blocklists the node when it detaches this pod's volume by force, and the node then waits for an operator. "+
			"While another pod runs on with a Ceph volume no detach is forced, and the replacement waits six minutes or more.",
		"after a failover, see that the blocklist entry is gone, and remove the taint "+marks.BlocklistedTaint+".")
	warn(s.writesBy(hostFiles) && s.Released, HostData, "It writes to the host's own files. They do not move with it, and what it has written is still flushed.",
		"keep data that must move on a volume that another node can attach.")
	warn(s.privileged(), Privileged, "A process that it has started outside its cgroup is not stopped.", "drop privileged, or keep its writers in the pod.")
	warn(s.Released && s.Mode != core.ModeStrict && s.replacedUnconfirmed(), LostMajority,
		"If most nodes lose a control plane that is alive, picket fences none of them. When its toleration ends, Kubernetes starts a second copy.",
		"if it must never run twice, use a StatefulSet, or "+label+"=strict.")
	warn(s.homeless != "", NoRoom, "Its replacement would stay Pending, unless it preempts another pod: "+s.homeless+".",
		"add a node that fits it, or make room.")
	return warnings
}

// keptWarnings says why the pod's volumes keep it on the node, if they do.
func (s subject) keptWarnings() []Warning {
	reason := s.Kept.Reason
	fix := marks.Remedy(reason) + "."
	switch reason {
	case "":
		return nil
	case core.ReasonNotListed:
		return []Warning{{NotListed, "The node's Lease does not say that its volumes can be fenced. Once it has started it is stopped, and not released.", fix}}
	}
	cause := cmp.Or(s.Kept.Detail, marks.Explain(reason))
	return []Warning{{Unfenceable, fmt.Sprintf("It cannot be fenced (%s): %s. It is not released.", reason, cause), fix}}
}

// replacedUnconfirmed reports whether the owner replaces a pod that is only terminating.
// A StatefulSet waits until it is gone, and so does a Job with podReplacementPolicy: Failed.
func (s subject) replacedUnconfirmed() bool {
	owner := metav1.GetControllerOfNoCopy(s.object)
	return owner != nil && slices.Contains([]string{"ReplicaSet", "ReplicationController", "Job"}, owner.Kind)
}

func (s subject) privileged() bool {
	return slices.ContainsFunc(slices.Concat(s.object.Spec.InitContainers, s.object.Spec.Containers), func(c corev1.Container) bool {
		return c.SecurityContext != nil && c.SecurityContext.Privileged != nil && *c.SecurityContext.Privileged
	})
}
