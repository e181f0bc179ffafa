package main

import (
	"fmt"
	"log"
	"net"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/lab/witness"
)

// burst is how long one protocol is flooded at a time.
const burst = 10 * time.Millisecond

// onOneCPU keeps the calling goroutine on the first CPU. With sender and receiver there, a rate
// depends on their work alone, and not on where the scheduler has put them.
func onOneCPU() error {
	runtime.LockOSThread()
	var allowed, first unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	for cpu := 0; first.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			first.Set(cpu)
		}
	}
	return unix.SchedSetaffinity(0, &first)
}

// flood takes every second turn at sending to a drain as fast as it can, so that two pods
// measure the same machine at nearly the same time. Each turn's record has its bytes a second
// over TCP, and its small datagrams a second.
func (p process) flood(target string, turn int) error {
	stream, err := net.Dial("tcp", target)
	if err != nil {
		return err
	}
	datagrams, err := net.Dial("udp", target)
	if err != nil {
		return err
	}
	if err := onOneCPU(); err != nil {
		return err
	}
	const period = 5 * burst
	large, small := make([]byte, 64<<10), make([]byte, 64)
	offset := time.Duration(turn) * period / 2
	for {
		time.Sleep(time.Until(time.Now().Add(-offset).Truncate(period).Add(offset + period)))
		writes, err := rate(stream, large)
		if err != nil {
			return err
		}
		sends, err := rate(datagrams, small)
		if err != nil {
			return err
		}
		p.record(witness.Record{Event: witness.Write, Detail: fmt.Sprint(writes*float64(len(large)), sends)})
	}
}

func rate(conn net.Conn, data []byte) (perSecond float64, err error) {
	began, count := time.Now(), 0
	for ; err == nil && time.Since(began) < burst; count++ {
		_, err = conn.Write(data)
	}
	return float64(count) / time.Since(began).Seconds(), err
}

// drain discards what it is sent. It never reads its datagrams, so nothing but the sender's work counts.
func (p process) drain(addr string) error {
	unread, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	defer func() { _ = unread.Close() }()
	listener, err := net.Listen("tcp", addr)
	p.record(witness.Record{Event: witness.Write})
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go func() {
				if err := onOneCPU(); err != nil {
					log.Fatal(err)
				}
				for buf := make([]byte, 256<<10); ; {
					if _, err := conn.Read(buf); err != nil {
						return
					}
				}
			}()
		}
	}
	return err
}
