package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/picket-dev/picket/test/internal/host"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// Each attempt has a connection of its own, and ends before TCP would send its first packet again.
const dialEvery, dialFor = 50 * time.Millisecond, 900 * time.Millisecond

// answer is a writer's reply, or why there was none.
type answer struct {
	at  time.Time
	by  witness.Identity
	err error
}

// dialUntilAnswered keeps calling a writer from a node, and gives the first answer.
// If ctx ends first, it gives the error of the last attempt.
func dialUntilAnswered(ctx context.Context, from *lab.Node, address string) <-chan answer {
	first := make(chan answer, 1)
	go func() {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		attempts, tick := make(chan answer), time.Tick(dialEvery)
		var last answer
		for {
			select {
			case <-tick:
				go func() {
					by, err := askFrom(from, address)
					select {
					case attempts <- answer{time.Now(), by, err}:
					case <-ctx.Done():
					}
				}()
			case last = <-attempts:
				if last.err == nil {
					first <- last
					return
				}
			case <-ctx.Done():
				first <- answer{err: fmt.Errorf("%s got no answer from %s: %w", from.Name, address, errors.Join(ctx.Err(), last.err))}
				return
			}
		}
	}()
	return first
}

// askFrom asks a writer for its identity, from the node's network namespace.
func askFrom(n *lab.Node, address string) (by witness.Identity, err error) {
	deadline := time.Now().Add(dialFor)
	var conn net.Conn
	if err := host.Within(fmt.Sprintf("/proc/%d/ns/net", n.PID(lab.Kubelet)), "net", func() (err error) {
		conn, err = (&net.Dialer{Deadline: deadline}).Dial("tcp", address)
		return err
	}); err != nil {
		return by, err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(deadline); err != nil {
		return by, err
	}
	if _, err := conn.Write([]byte("?\n")); err != nil {
		return by, err
	}
	err = json.NewDecoder(conn).Decode(&by)
	return by, err
}
