package guard

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/picket-dev/picket/fence"
)

func kibibytes(n *node, p *process, field string) int {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", p.pid))
	must(n.T, err)
	size, err := strconv.Atoi(string(regexp.MustCompile(`\n` + field + `: +(\d+)`).FindSubmatch(data)[1]))
	must(n.T, err)
	return size
}

func cpuTime(p *process) (total time.Duration) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.pid))
	for _, thread := range threads {
		data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", p.pid, thread.Name()))
		field, _, _ := strings.Cut(string(data), " ")
		ns, _ := strconv.ParseInt(field, 10, 64)
		total += time.Duration(ns)
	}
	return total
}

func TestIdleGuardIsSmallAndLocked(t *testing.T) {
	onNode(t, func(n *node) {
		agent, guard := n.arm(unchanged)
		before := cpuTime(guard)
		n.throughout(2*time.Second, "the guard runs", alive(guard))
		used := cpuTime(guard) - before
		rss, pss, locked := kibibytes(n, guard, "Rss"), kibibytes(n, guard, "Pss"), kibibytes(n, guard, "Locked")
		n.Logf("guard: %v of CPU in 2s; RSS %d KiB, PSS %d KiB, of which %d KiB locked; agent: PSS %d KiB", used, rss, pss, locked, kibibytes(n, agent, "Pss"))
		if used > 100*time.Millisecond || rss > 32<<10 || locked < pss*9/10 {
			n.Error("the guard is busy, large or not locked")
		}
	})
}

func TestStopPathIsRecognised(t *testing.T) {
	for _, c := range []struct {
		f    reflect.Value
		want bool
	}{
		{reflect.ValueOf((*fence.Fence).Enforce), true},
		{reflect.ValueOf(Run), true},
		{reflect.ValueOf(os.OpenFile), true},
		{reflect.ValueOf(testing.Benchmark), false},
	} {
		if got := onStopPath(uint64(c.f.Pointer())); got != c.want {
			t.Errorf("%v is on the stop path: %v", c.f.Type(), got)
		}
	}
}
