package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() {
	register(
		scenario{name: "iscsi-cut", shape: withGuest, run: iscsiCut},
		scenario{name: "nfs-cut", shape: withGuest, run: nfsCut, soak: true},
	)
	// Each fence doubles the guest's hold-down, so waiting for it would take longer than a new cluster.
	soak := func(name string, run func(*env)) {
		register(scenario{name: name, shape: withGuest, run: run, soak: true, spoils: true, timeout: 10 * time.Minute})
	}
	soak("rbd-cut", rbdCut)
	soak("host-storage", hostStorage)
	soak("storage-blackout", storageBlackout)
	soak("iscsi-long-cut", iscsiLongCut)
	soak("luks-multipath-cut", guestCut(
		volumesOf("luks", labcsi.LUKS{Over: labcsi.ISCSI{}}, labcsi.Ext4, labcsi.Raw),
		volumesOf("multipath", labcsi.ISCSI{Multipath: true}, labcsi.Ext4, labcsi.Raw)))
	soak("nbd-nvme-cut", guestCut(
		volumesOf("nbd", labcsi.KernelNBD{}, labcsi.Ext4, labcsi.Btrfs, labcsi.Raw),
		volumesOf("nvme", labcsi.NVMeTCP{}, labcsi.Ext4, labcsi.Raw)))
	soak("smb-cephfs-cut", guestCut(
		volumesOf("smb", labcsi.KernelSMB{}, labcsi.SMB),
		volumesOf("cephfs", labcsi.KernelCephFS{}, labcsi.CephFS)))
}

// initiatorPatience is for how long open-iscsi keeps a lost session's writes queued.
const initiatorPatience = 120 * time.Second

// volumesOf describes a volume of each format.
func volumesOf(prefix string, transport labcsi.Transport, formats ...labcsi.Format) (volumes []labcsi.Volume) {
	for _, format := range formats {
		volumes = append(volumes, labcsi.Volume{Name: prefix + "-" + string(format), Format: format, Transport: transport})
	}
	return volumes
}

// guestCut pulls the guest's cable under busy writers on the volumes.
func guestCut(volumes ...[]labcsi.Volume) func(*env) {
	return func(e *env) { pullCable(e.busyVolumes(e.guest(), slices.Concat(volumes...)...)) }
}

// The cable returns while the initiator still holds the writes.
func iscsiCut(e *env) {
	m := e.busyVolumes(e.guest(), volumesOf("iscsi", labcsi.ISCSI{}, labcsi.Ext4, labcsi.XFS, labcsi.Raw)...)
	cut := time.Now()
	pullCable(m)
	if lasted := m.healed.Sub(cut); lasted > initiatorPatience-20*time.Second {
		e.Errorf("the cut lasted %s, so the initiator may have given up before it reconnected", lasted)
	}
}

// Two volumes are folders of one export, and so one filesystem to the kernel. If they were
// staged at the kubelet's own paths, it could take each for a use of the other, and unstage neither.
func nfsCut(e *env) {
	pullCable(e.busyVolumes(e.guest(),
		labcsi.Volume{Name: "first", Format: labcsi.NFS, Transport: labcsi.KernelNFS{}, PrivateStaging: true},
		labcsi.Volume{Name: "second", Format: labcsi.NFS, Transport: labcsi.KernelNFS{}, PrivateStaging: true},
	))
}

// The cable returns after the initiator has given up. The volumes share a session.
func iscsiLongCut(e *env) {
	m := e.busyVolumes(e.guest(), volumesOf("iscsi", labcsi.ISCSI{Target: new(labcsi.Target)}, labcsi.Ext4, labcsi.XFS, labcsi.Btrfs, labcsi.Raw)...)
	e.ok(e.Isolate(m.victim))
	cut := time.Now()
	m.awaitSuccessors()
	e.hold(time.Until(cut.Add(initiatorPatience + 20*time.Second)))
	m.heal()
	m.demandUnchanged()
	e.expectEvents(m.victim, "Readmitted")
}

// Nothing on a node can fail RBD's requests. It stays sealed and tainted until an operator
// has followed the remedy that it names.
func rbdCut(e *env) {
	m := e.busyVolumes(e.guest(), volumesOf("rbd", labcsi.RBD{}, labcsi.Ext4, labcsi.Raw)...)
	e.ok(e.Isolate(m.victim))
	m.awaitSuccessors()
	m.heal()
	m.demandUnchanged()

	var stuck []product.StuckVolume
	e.until("the volumes to be reported as stuck", func() error {
		record, err := product.ReadVolumeRecord(e.ctx, e.Cluster, m.victim.Name)
		if stuck = record.Stuck; err == nil && len(stuck) != len(m.volumes) {
			err = fmt.Errorf("the record has %+v", record)
		}
		return err
	})
	e.awaitStatus("the node tainted", func(s product.NodeStatus) bool { return s.Tainted }, m.victim)
	storage, err := m.driver.Storage(e.ctx)
	e.ok(err)
	ceph, err := storage.ServeCeph(e.ctx)
	e.ok(err)
	for _, volume := range stuck {
		commands := regexp.MustCompile("`(ceph [^`]+)`.*`picket (unseal [^`]+)`").FindStringSubmatch(volume.Remedy)
		if commands == nil {
			e.Fatalf("the remedy for %s lacks its commands: %s", volume.Volume, volume.Remedy)
		}
		_, err := storage.Run(e.ctx, ceph.Command(strings.Fields(commands[1])...)...)
		e.ok(err)
		_, err = e.Kubectl(e.ctx, append([]string{"-n", product.Namespace, "exec", e.agentPodOn(m.victim).Name, "--", "/picket"}, strings.Fields(commands[2])...)...)
		e.ok(err)
	}
	e.expectEvents(m.victim, "Readmitted")
}

// A fence gives up one volume. It leaves alone the host's filesystem, a volume on the same
// iSCSI target as that, and an exempt pod's volume.
func hostStorage(e *env) {
	const hostDir = "/mnt/host"
	m, guest := e.busyVolumes(e.guest(), volumesOf("mover", labcsi.KernelNFS{}, labcsi.NFS)...), e.guest()
	hostsTarget := labcsi.ISCSI{Target: new(labcsi.Target)}
	sharer, exempt := labcsi.Volume{Name: "sharer", Transport: hostsTarget}, labcsi.Volume{Name: "exempt", Transport: labcsi.KernelNBD{}}
	e.ok(m.driver.Provision(e.ctx, e.ns.Name, sharer))
	e.ok(m.driver.Provision(e.ctx, e.ns.Name, exempt))
	e.ok(m.driver.MountOnHost(e.ctx, guest, labcsi.Volume{Name: "host", Transport: hostsTarget}, hostDir))
	staying := e.writers(
		lab.Writer{Name: sharer.Name, On: guest, Kind: lab.StatefulSet, Mutate: busyOn(sharer)},
		lab.Writer{Name: exempt.Name, On: guest, Kind: lab.StatefulSet, Mutate: busyOn(exempt), Labels: mode("exempt")},
	)
	e.awaitUnfenceable("SharedWithHost", staying[0])
	e.unreleased(staying...)
	from := time.Now()
	demandWorking := func() {
		_, err := guest.Run(e.ctx, "dd", "if=/dev/urandom", "of="+hostDir+"/probe", "count=1", "conv=fsync")
		e.ok(err)
		e.awaitWrites(m.driver, sharer.Name, exempt.Name)
		for _, w := range staying {
			e.ok(e.witness(w).Untouched(from, time.Now(), guestStall))
		}
	}

	// It keeps its storage at first, which shows what the seal lets pass.
	e.ok(e.Cut(guest, append(e.others(guest), e.Servers()...)...))
	m.awaitSuccessors()
	demandWorking()
	e.ok(e.Isolate(guest))
	e.hold(verdictTime)
	m.heal()
	m.demandUnchanged()
	e.expectEvents(guest, "Readmitted")
	e.finally(func() {
		demandWorking()
		_, err := guest.Run(e.ctx, "umount", hostDir)
		e.ok(err)
	})
}

// Every link is away, so nothing is released. The seals open, and the volumes work on.
func storageBlackout(e *env) {
	m := e.busyVolumes(e.guest(),
		labcsi.Volume{Name: "iscsi", Transport: labcsi.ISCSI{}},
		labcsi.Volume{Name: "nbd", Transport: labcsi.KernelNBD{}, Format: labcsi.Raw},
		labcsi.Volume{Name: "nfs", Transport: labcsi.KernelNFS{}, Format: labcsi.NFS},
	)
	m.unmount.End()
	e.ok(e.Isolate(e.Hosts()...))
	e.until("a seal for each volume", func() error {
		tables, err := m.victim.Run(e.ctx, "nft", "list", "tables")
		if err == nil && strings.Count(tables, "picket-seal-") != len(m.volumes) {
			err = fmt.Errorf("the tables are %q", tables)
		}
		return err
	})
	e.hold(verdictTime)
	e.ok(e.Restore(e.ctx))
	for _, v := range m.volumes {
		if by := e.awaitResumed(v.writer).By; by != v.writer.First {
			e.Errorf("%s resumed as %s, want the same process", v.writer.First, by)
		}
		e.awaitWrites(m.driver, v.Name)
		e.unreleased(v.writer)
		if v.Format == labcsi.NFS {
			e.demandFiles(m.driver, v.Name, v.writer.First)
		}
	}
}

// awaitWrites waits until something more has reached each of the volumes.
func (e *env) awaitWrites(driver *labcsi.Driver, disks ...string) {
	e.Helper()
	for _, disk := range disks {
		before := e.snapshot(driver, disk)
		e.until("a write to reach "+disk, func() error {
			if len(before.Changed(e.snapshot(driver, disk))) == 0 {
				return fmt.Errorf("none of its %d blocks has changed", len(before))
			}
			return nil
		})
	}
}
