package e2e

import (
	"github.com/picket-dev/picket/test/internal/labcsi"
)

// The victims differ, since each fence doubles a node's hold-down.
func init() {
	register(
		scenario{name: "late-writes", shape: five, run: lateWrites},
		scenario{name: "late-writes-formats", shape: five, run: lateWritesFormats, soak: true},
		scenario{name: "private-staging", shape: five, run: privateStaging, soak: true},
	)
}

// Writes wait behind a pulled cable while the next owner takes the volume. One client
// leaves them to TCP, and the other reconnects from a pod and sends them again.
func lateWrites(e *env) {
	pullCable(e.busyVolumes(e.node(1),
		labcsi.Volume{Name: "stalled", Transport: labcsi.NBDFuse{}},
		labcsi.Volume{Name: "replayed", Transport: labcsi.Replaying{}},
	))
}

// The same with the other filesystems, and with none.
func lateWritesFormats(e *env) {
	pullCable(e.busyVolumes(e.node(1),
		labcsi.Volume{Name: "xfs", Format: labcsi.XFS, Transport: labcsi.NBDFuse{}},
		labcsi.Volume{Name: "btrfs", Format: labcsi.Btrfs, Transport: labcsi.NBDFuse{}},
		labcsi.Volume{Name: "raw", Format: labcsi.Raw, Transport: labcsi.NBDFuse{}},
		labcsi.Volume{Name: "raw-replayed", Format: labcsi.Raw, Transport: labcsi.Replaying{}},
	))
}

func pullCable(m *volumeMove) {
	m.ok(m.Isolate(m.victim))
	m.awaitSuccessors()
	m.heal()
	m.demandUnchanged()
	m.expectEvents(m.victim, "Readmitted")
}

// A driver stages its volumes in a folder of its own. The node loses its peers and keeps
// its storage, so nothing but the fence holds its dirty pages back.
func privateStaging(e *env) {
	m := e.busyVolumes(e.node(2),
		labcsi.Volume{Name: "local", PrivateStaging: true},
		labcsi.Volume{Name: "network", PrivateStaging: true, Transport: labcsi.NBDFuse{}},
	)
	e.ok(e.Cut(m.victim, e.others(m.victim)...))
	m.awaitSuccessors()
	m.heal()
	m.demandUnchanged()
}
