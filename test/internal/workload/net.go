package main

import (
	"bufio"
	"encoding/json"
	"log"
	"net"
	"time"

	"github.com/picket-dev/picket/test/lab/witness"
)

// serve answers every line and every datagram with the process's identity.
func (p process) serve(addr string) error {
	answer, err := json.Marshal(p.id)
	if err != nil {
		return err
	}
	answer = append(answer, '\n')
	return listen(addr, func(conn net.Conn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			_, _ = conn.Write(answer)
		}
	}, func([]byte) []byte { return answer })
}

// callForever reconnects only after an error. Like a database driver with no
// timeout, it stays on a silent connection until something resets it.
func (p process) callForever(target string, udpPort int, pause time.Duration) {
	network, dialer := "tcp", net.Dialer{Timeout: time.Second, KeepAlive: -1}
	if udpPort != 0 {
		network, dialer.LocalAddr = "udp", &net.UDPAddr{Port: udpPort}
	}
	for ; ; time.Sleep(100 * time.Millisecond) {
		conn, err := dialer.Dial(network, target)
		if err != nil {
			log.Print(err)
			continue
		}
		p.record(witness.Record{Event: witness.Connect, Detail: conn.LocalAddr().String()})
		err = p.converse(conn, pause)
		_ = conn.Close()
		p.record(witness.Record{Event: witness.Reset, Detail: err.Error()})
	}
}

func (p process) converse(conn net.Conn, pause time.Duration) error {
	failed := make(chan error, 1)
	go func() {
		for answers := json.NewDecoder(conn); ; {
			var server witness.Identity
			if err := answers.Decode(&server); err != nil {
				failed <- err
				return
			}
			p.record(witness.Record{Event: witness.Answer, Server: server})
		}
	}()
	for {
		if _, err := conn.Write([]byte("?\n")); err != nil {
			return err
		}
		select {
		case err := <-failed:
			return err
		case <-time.After(pause):
		}
	}
}
