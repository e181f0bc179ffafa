package fence

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

type disk struct{ image, device, kind string }

// rawDisk is the kind of a disk with no filesystem.
const rawDisk = "raw"

func (n *node) disk(kind string) disk {
	d := disk{image: "/var/lib/" + rand.Text(), kind: kind}
	n.format(d.image, kind)
	d.device = n.loop(d.image)
	return d
}

func (n *node) format(image, kind string) {
	size := cmp.Or(map[string]int64{"xfs": 300 << 20, "btrfs": 120 << 20}[kind], 16<<20)
	must(n, errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, size)))
	if kind == rawDisk {
		return
	}
	mkfs, err := exec.LookPath("mkfs." + kind)
	if err != nil {
		sandbox.Lacks(n, "mkfs."+kind+" "+os.Getenv(fetchErrorEnv))
	}
	must(n, exec.Command(mkfs, "-q", image).Run())
}

// loop returns a new loop device on the file.
func (n *node) loop(file string) (device string) {
	image, err := os.OpenFile(file, os.O_RDWR, 0)
	must(n, err)
	defer func() { _ = image.Close() }()
	control, err := os.Open("/dev/loop-control")
	must(n, err)
	defer func() { _ = control.Close() }()
	n.await("a loop device is free", func() bool {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		must(n, err)
		device = fmt.Sprint("/dev/loop", number)
		loop, err := os.OpenFile(device, os.O_RDWR, 0)
		must(n, err)
		n.Cleanup(func() { _ = loop.Close() })
		return unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}) == nil
	})
	return device
}

const kubelet = "/var/lib/kubelet"

func (n *node) stage(root string, d disk) string {
	dir := root + "/plugins/kubernetes.io/csi/driver/" + rand.Text() + "/globalmount"
	if root != kubelet {
		dir += "/volume-id" // As Ceph's driver does.
	}
	n.mount(d.device, dir, d.kind, 0)
	return dir
}

func (p *pod) publish(root, plugin, source string) string {
	dir := fmt.Sprintf("%s/pods/%s/volumes/kubernetes.io~%s/%s", root, p.uid, plugin, rand.Text())
	if plugin == "csi" {
		dir += "/mount"
	}
	must(p.n, os.MkdirAll(source, 0o755))
	p.n.mount(source, dir, "", unix.MS_BIND)
	return dir
}

func (p *pod) subPath(root, source string) string {
	dir := fmt.Sprintf("%s/pods/%s/volume-subpaths/data/app/0", root, p.uid)
	must(p.n, os.MkdirAll(source, 0o755))
	p.n.mount(source, dir, "", unix.MS_BIND)
	return dir
}

func writable(dir string) bool { return os.WriteFile(dir+"/"+rand.Text(), nil, 0o600) == nil }

func TestDirtyPagesReachTheDeviceOnlyWithoutDiscard(t *testing.T) {
	for name, c := range map[string]struct {
		kind, root string
		action     Action
	}{
		"control":  {"ext4", kubelet, Kill},
		"ext4":     {"ext4", kubelet, Discard},
		"xfs":      {"xfs", kubelet, Discard},
		"k0s":      {"ext4", "/var/lib/k0s/kubelet", Discard},
		"microk8s": {"ext4", "/var/lib/snap/microk8s/common/var/lib/kubelet", Discard},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			d, p := n.disk(c.kind), n.pod()
			staged := n.stage(c.root, d)
			published, sub := p.publish(c.root, "csi", staged), p.subPath(c.root, staged+"/sub")
			p.add(n.spawn("write", sub+"/data", 0)).release().awaitWrites(10)
			marks := func() int {
				image, err := os.ReadFile(d.image)
				must(t, err)
				return bytes.Count(image, []byte(dirtyMark))
			}
			order := Order{Serial: 1, Others: c.action}
			first, before := n.fence(), marks()
			n.enforce(first, order)
			must(t, first.Close())
			r := n.enforce(n.fence(), order)
			if slices.Contains(r.Spent, p.uid) != (c.action == Discard) {
				t.Errorf("report: %+v", r)
			}
			for _, dir := range []string{sub, published, staged} {
				n.await("it is unmounted", func() bool { return unix.Unmount(dir, 0) == nil })
			}
			if reached := marks() > before; reached != (c.action == Kill) {
				t.Errorf("dirty pages reached the device: %v", reached)
			}
		})
	}
}

// Metadata that the journal has committed waits in the device's own cache, and
// an unmount writes the superblock. Neither may follow a verified fence.
func TestDiscardedDiskNeverChangesAgain(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs"} {
		t.Run(kind, func(t *testing.T) {
			n := newNode(t)
			d, p := n.disk(kind), n.pod()
			staged := n.stage(kubelet, d)
			published := p.publish(kubelet, "csi", staged)
			w := p.add(n.spawn("write", published+"/data", 0)).release().awaitWrites(10)
			must(t, renameio.WriteFile(published+"/committed", []byte("flushed"), 0o600, renameio.WithTempDir(published)))
			w.awaitWrites(10)

			n.enforce(n.fence(), Order{Serial: 1, Others: Discard})
			// The next owner's superblock differs from the one that this node knows.
			image, err := os.OpenFile(d.image, os.O_RDWR, 0)
			must(t, err)
			defer func() { _ = image.Close() }()
			_, err = image.WriteAt(bytes.Repeat([]byte{0xff}, 2048), 0)
			must(t, err)
			var st unix.Statfs_t
			readOnly := unix.Statfs(staged, &st) == nil && st.Flags&unix.ST_RDONLY != 0
			t.Logf("%s is read-only: %v", kind, readOnly)
			const superblockEnd = 2048
			superblock, rest := sum(t, image, 0, superblockEnd), sum(t, image, superblockEnd, math.MaxInt32)
			for _, dir := range []string{published, staged} {
				n.await("it is unmounted", func() bool { return unix.Unmount(dir, 0) == nil })
			}
			if sum(t, image, superblockEnd, math.MaxInt32) != rest {
				t.Error("the disk changed after the fence was verified")
			}
			// A kernel that refuses to remount ext4 may still write that one block.
			if changed := sum(t, image, 0, superblockEnd) != superblock; changed && (readOnly || kind == "xfs") {
				t.Error("the unmount wrote the superblock")
			} else {
				t.Logf("the unmount wrote the superblock: %v", changed)
			}
		})
	}
}

func sum(t *testing.T, image *os.File, from, size int64) uint32 {
	hash := crc32.NewIEEE()
	_, err := io.Copy(hash, io.NewSectionReader(image, from, size))
	must(t, err)
	return hash.Sum32()
}

func TestDiscardLeavesWhatIsNotThePodsAlone(t *testing.T) {
	const hostDir = "/var/lib/host"
	for name, c := range map[string]struct {
		mount   func(n *node, d disk, p, spared *pod) string
		problem string
	}{
		"a folder of a host disk, by CSI": {mount: func(n *node, d disk, p, _ *pod) string {
			n.mount(d.device, hostDir, d.kind, 0)
			return p.publish(kubelet, "csi", hostDir+"/pv")
		}},
		"a folder of a disk that only the driver sees": {problem: "only a folder", mount: func(n *node, d disk, p, _ *pod) string {
			n.mount(d.device, hostDir, d.kind, 0)
			defer func() { must(n, unix.Unmount(hostDir, 0)) }()
			return p.publish(kubelet, "csi", hostDir+"/pv")
		}},
		"a whole host disk, by CSI": {problem: "also mounted at", mount: func(n *node, d disk, p, _ *pod) string {
			n.mount(d.device, hostDir, d.kind, 0)
			return p.publish(kubelet, "csi", hostDir)
		}},
		"a local volume": {mount: func(n *node, d disk, p, _ *pod) string {
			n.mount(d.device, hostDir, d.kind, 0)
			defer func() { must(n, unix.Unmount(hostDir, 0)) }()
			return p.publish(kubelet, "local-volume", hostDir)
		}},
		"a subPath of a hostPath": {mount: func(n *node, d disk, p, _ *pod) string {
			n.mount(d.device, hostDir, d.kind, 0)
			return p.subPath(kubelet, hostDir)
		}},
		"the kubelet's own disk": {mount: func(n *node, d disk, p, _ *pod) string {
			n.mount(d.device, kubelet, d.kind, 0)
			return p.publish(kubelet, "csi", kubelet+"/pv")
		}},
		"a disk that holds the kubelet's plugins": {mount: func(n *node, d disk, p, _ *pod) string {
			n.mount(d.device, kubelet+"/plugins", d.kind, 0)
			return p.publish(kubelet, "csi", kubelet+"/plugins/pv")
		}},
		"a disk that holds the kubelet's pods": {mount: func(n *node, d disk, p, _ *pod) string {
			n.mount(d.device, kubelet+"/pods", d.kind, 0)
			return p.publish(kubelet, "csi", kubelet+"/pods/pv")
		}},
		"a disk beside the kubelet's folder": {problem: "also mounted at", mount: func(n *node, d disk, p, _ *pod) string {
			n.mount(d.device, kubelet+"-data", d.kind, 0)
			return p.publish(kubelet, "csi", kubelet+"-data")
		}},
		"a shared volume": {problem: "is not discarded", mount: func(n *node, d disk, p, spared *pod) string {
			staged := n.stage(kubelet, d)
			spared.publish(kubelet, "csi", staged)
			return p.publish(kubelet, "csi", staged)
		}},
		"a volume shared by subPath": {problem: "is not discarded", mount: func(n *node, d disk, p, spared *pod) string {
			staged := n.stage(kubelet, d)
			spared.subPath(kubelet, staged+"/sub")
			return p.publish(kubelet, "csi", staged)
		}},
		"another pod's volume": {mount: func(n *node, d disk, _, spared *pod) string {
			return spared.publish(kubelet, "csi", n.stage(kubelet, d))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			p, spared := n.pod(), n.pod()
			dir := c.mount(n, n.disk("ext4"), p, spared)
			f := n.fence()
			n.survey(f)
			f.Enforce(Order{Serial: 1, Pods: map[PodUID]Action{spared.uid: Run}, Others: Discard})
			r := n.awaitReport(f, "stopped", func(r Report) bool { return r.Stopped && r.Serial == 1 })
			// What could move, and is not shut down, must keep its pod from being released.
			if unsafe := slices.Contains(r.Unsafe, p.uid); unsafe != (c.problem != "") || r.Verified == unsafe {
				t.Errorf("report: %+v", r)
			}
			if !writable(dir) || len(r.Spent) > 0 {
				t.Errorf("it was shut down: %+v", r)
			}
			if c.problem != "" && !mentions(c.problem)(r) {
				t.Errorf("no problem mentions %q: %+v", c.problem, r)
			}
		})
	}
}

func TestCoveredOrHungMountHarmsNoOther(t *testing.T) {
	n := newNode(t)
	p := n.pod()
	direct := func(name string) string {
		dir := fmt.Sprintf("%s/pods/%s/volumes/kubernetes.io~csi/%s", kubelet, p.uid, name)
		n.mount(n.disk("ext4").device, dir+"/mount", "ext4", 0)
		return dir
	}
	good, covered := direct("good")+"/mount", direct("covered")
	// The path of the volume now leads to another disk, as it would after an unmount.
	n.mount(n.disk("ext4").device, covered, "ext4", 0)
	must(t, os.Mkdir(covered+"/mount", 0o755))
	n.deadMount(direct("hung"))
	must(t, os.MkdirAll("/var/lib/host", 0o755))
	n.mount(covered, "/var/lib/host", "", unix.MS_BIND)

	f := n.fence()
	f.Enforce(Order{Serial: 1, Others: Discard})
	n.await("the good volume is shut down", func() bool { return !writable(good) })
	r := n.awaitReport(f, "the cover is noticed", mentions("another filesystem is mounted there"))
	if r.Verified || !mentions("the kernel has not finished")(r) || !writable("/var/lib/host") {
		t.Errorf("report: %+v", r)
	}
}

// survey waits for the fence's first survey, and returns its volumes by pod.
func (n *node) survey(f *Fence) map[PodUID]Volume {
	n.Helper()
	volumes := map[PodUID]Volume{}
	for _, v := range n.awaitReport(f, "the volumes are traced", func(r Report) bool { return r.Survey != nil }).Survey.Volumes {
		for _, uid := range v.Pods {
			volumes[PodUID(uid)] = v
		}
	}
	return volumes
}

// mapDevice gives the pod a raw block volume, as the kubelet does.
func (p *pod) mapDevice(device string) string {
	file := kubelet + "/plugins/kubernetes.io/csi/volumeDevices/pv-raw/dev/" + string(p.uid)
	must(p.n, os.MkdirAll(filepath.Dir(file), 0o755))
	must(p.n, os.WriteFile(file, nil, 0o600))
	must(p.n, unix.Mount(device, file, "", unix.MS_BIND, ""))
	p.n.Cleanup(func() { _ = unix.Unmount(file, unix.MNT_DETACH) })
	return file
}

func TestVolumesAreJudgedPodByPod(t *testing.T) {
	n := newNode(t)
	other, raw, good := n.pod(), n.pod(), n.pod()
	other.publish(kubelet, "csi", n.stage(kubelet, n.disk("ext2")))
	raw.mapDevice(n.disk("ext4").device)
	published := good.publish(kubelet, "csi", n.stage(kubelet, n.disk("ext4")))

	f := n.fence()
	volumes := n.survey(f)
	for uid, detail := range map[PodUID]string{other.uid: "it is ext2", raw.uid: "it is raw block"} {
		if v := volumes[uid]; v.Obstacle != NoShutdown || !strings.Contains(v.Detail, detail) {
			t.Errorf("want %q beforehand, and the survey has %+v", detail, v)
		}
	}
	if v := volumes[good.uid]; v.Obstacle != "" || !v.Direct || volumes[raw.uid].Name != "pv-raw" {
		t.Errorf("the survey has %+v", volumes)
	}

	f.Enforce(Order{Serial: 1, Others: Discard})
	want := slices.Sorted(slices.Values([]PodUID{other.uid, raw.uid}))
	r := n.awaitReport(f, "only those two are unsafe", func(r Report) bool { return r.Stopped && slices.Equal(r.Unsafe, want) })
	if r.Verified || writable(published) {
		t.Errorf("report: %+v", r)
	}
}

func TestAnyStagingPathIsTheVolumesOwn(t *testing.T) {
	n := newNode(t)
	d, p, staged := n.disk("ext4"), n.pod(), kubelet+"/plugins/vendor.example.com/mounts/17"
	n.mount(d.device, staged, d.kind, 0)
	p.publish(kubelet, "csi", staged)
	if r := n.enforce(n.fence(), Order{Serial: 1, Others: Discard}); writable(staged) {
		t.Errorf("it was not shut down: %+v", r)
	}
}

func TestOnlyAPodThatRunsIsKnownToHaveAllItsVolumes(t *testing.T) {
	n := newNode(t)
	p, f := n.pod(), n.fence()
	p.publish(kubelet, "csi", n.stage(kubelet, n.disk("ext4")))
	r := n.awaitReport(f, "the volume is seen", func(r Report) bool { return r.Survey != nil && len(r.Survey.Volumes) == 1 })
	if len(r.Survey.Started) > 0 {
		t.Errorf("with no process, the survey is %+v", r.Survey)
	}
	p.writer()
	n.awaitReport(f, "the pod has started", func(r Report) bool { return slices.Contains(r.Survey.Started, string(p.uid)) })
}

func TestSpentLastsUntilTheLastUnmount(t *testing.T) {
	n := newNode(t)
	d, p := n.disk("ext4"), n.pod()
	staged := n.stage(kubelet, d)
	published := p.publish(kubelet, "csi", staged)
	first := n.fence()
	n.enforce(first, Order{Serial: 1, Others: Discard})
	must(t, first.Close())
	for _, root := range n.roots {
		must(t, os.Remove(root+p.path))
	}
	must(t, unix.Unmount(published, 0))

	second, want := n.fence(), []PodUID{p.uid}
	if r := n.enforce(second, Order{Serial: 2}); !slices.Equal(r.Spent, want) || !slices.Equal(r.Present, want) {
		t.Errorf("with the staging mount left: %+v", r)
	}
	must(t, second.Close())

	// The same device comes back at the same place while nobody watches.
	must(t, unix.Unmount(staged, 0))
	n.mount(d.device, staged, d.kind, 0)
	published = p.publish(kubelet, "csi", staged)
	third := n.fence()
	if r := n.enforce(third, Order{Serial: 3}); len(r.Spent) > 0 || !slices.Equal(r.Present, want) {
		t.Errorf("with a fresh mount: %+v", r)
	}
	must(t, unix.Unmount(published, 0))
	n.awaitReport(third, "the pod is gone", func(r Report) bool { return len(r.Present) == 0 })
}
