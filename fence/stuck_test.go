package fence

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

// deadMount mounts a FUSE filesystem whose server answers nothing after the
// handshake. take has it accept a request, whose sender then survives SIGKILL.
func (n *node) deadMount(dir string) (take, abort func()) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		sandbox.Lacks(n, "/dev/fuse")
	}
	must(n, os.MkdirAll(dir, 0o755))
	must(n, unix.Mount("dead", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	abort = sync.OnceFunc(func() { _, _ = unix.Close(fd), unix.Unmount(dir, unix.MNT_DETACH) })
	n.Cleanup(abort)
	request := make([]byte, 1<<20)
	take = func() {
		_, err := unix.Read(fd, request)
		must(n, err)
	}
	take()
	reply := make([]byte, 16+64)
	binary.NativeEndian.PutUint32(reply, uint32(len(reply)))
	copy(reply[8:16], request[8:16])
	binary.NativeEndian.PutUint32(reply[16:], 7)  // major version
	binary.NativeEndian.PutUint32(reply[20:], 26) // minor version
	_, err = unix.Write(fd, reply)
	must(n, err)
	return take, abort
}

func TestStuckTaskIsNeverVerified(t *testing.T) {
	eachLayout(t, func(n *node) {
		stuck := n.pod().add(n.spawn("stat", "/var/lib/dead/file", 0))
		other := n.pod().writer()
		take, abort := n.deadMount("/var/lib/dead")
		stuck.release()
		take()

		f := n.fence()
		f.Enforce(Order{Serial: 1, Others: Kill})
		n.await("the other pod is dead", other.dead)
		n.awaitReport(f, "the task is named", func(r Report) bool {
			if r.Verified {
				n.Fatal("verified with a stuck task")
			}
			return mentions("does not stop: task")(r)
		})
		abort()
		n.awaitReport(f, "verified", func(r Report) bool { return r.Verified })
	})
}

func TestHungLogDiskDelaysNoStop(t *testing.T) {
	n := newNode(t)
	p := n.pod()
	w := p.writer()
	n.deadMount("/var/log/pods")
	n.fence().Enforce(Order{Serial: 1, Others: Kill})
	n.await("the pod is frozen", p.frozen)
	if w.dead() {
		t.Error("killed at once, though it may be picket's own pod")
	}
	w.assertStill()
	n.await("the process is dead", w.dead)
}
