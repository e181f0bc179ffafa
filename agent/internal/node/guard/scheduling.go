package guard

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// scheduling is what the kernel has counted for all threads of a process, up to a moment.
type scheduling struct {
	at time.Duration
	// ran is time on a CPU. waited is time in a queue for one, and counts a wait only once it has ended.
	ran, waited time.Duration
	runnable    bool
}

// readScheduling leaves out a thread that has ended, and all of them on a kernel that keeps no count.
func readScheduling(pid int, now time.Duration) scheduling {
	s := scheduling{at: now}
	dir := fmt.Sprintf("/proc/%d/task/", pid)
	threads, _ := os.ReadDir(dir)
	for _, thread := range threads {
		counts, _ := os.ReadFile(dir + thread.Name() + "/schedstat")
		var ran, waited time.Duration
		if _, err := fmt.Sscan(string(counts), &ran, &waited); err != nil {
			continue
		}
		status, _ := os.ReadFile(dir + thread.Name() + "/status")
		s.ran, s.waited = s.ran+ran, s.waited+waited
		s.runnable = s.runnable || strings.Contains(string(status), "\nState:\tR")
	}
	return s
}

// starvedSince reports whether the process has wanted a CPU since before, and has hardly had one.
func (s scheduling) starvedSince(before scheduling) bool {
	span := s.at - before.at
	wanted := s.runnable && before.runnable || s.waited-before.waited > span/2
	return wanted && s.ran-before.ran < span/4
}
