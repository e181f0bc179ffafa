package main

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/picket-dev/picket/test/lab/witness"
)

// hog keeps the threads busy after each SIGUSR1, and never returns. It writes to the
// witness whenever it is idle and ready for that signal.
func (p process) hog(threads int, length time.Duration) {
	runtime.GOMAXPROCS(threads + 1)
	start := make(chan os.Signal, 1)
	signal.Notify(start, syscall.SIGUSR1)
	for {
		p.record(witness.Record{Event: witness.Write})
		<-start
		end := time.Now().Add(length)
		var busy sync.WaitGroup
		for range threads {
			busy.Go(func() {
				for time.Now().Before(end) {
					continue
				}
			})
		}
		busy.Wait()
	}
}
