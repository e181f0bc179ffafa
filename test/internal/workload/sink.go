package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/picket-dev/picket/test/lab/witness"
)

// parcel is a record on its way to a sink.
type parcel struct {
	File   string
	Record witness.Record
}

// sender returns a function that sends each record to a sink, given as udp://ADDRESS or tcp://ADDRESS.
// It numbers them, so that a loss shows.
func sender(to, file string) func(witness.Record) {
	network, address, _ := strings.Cut(to, "://")
	var conn net.Conn
	sent := 0
	return func(r witness.Record) {
		var err error
		if conn == nil {
			if conn, err = net.DialTimeout(network, address, time.Second); err != nil {
				log.Print(err)
				return
			}
		}
		sent++
		r.Detail = strconv.Itoa(sent)
		if err := json.NewEncoder(conn).Encode(parcel{filepath.Base(file), r}); err != nil {
			log.Print(err)
			_ = conn.Close()
			conn = nil
		}
	}
}

// sink appends what arrives to the witness files in dir, stamped on arrival.
func sink(addr, dir string) error {
	store := func(line []byte) {
		var p parcel
		if err := json.Unmarshal(line, &p); err != nil {
			log.Print(err) // A connection may end in the middle of a line.
			return
		}
		f, err := os.OpenFile(filepath.Join(dir, filepath.Base(p.File)), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		if err == nil {
			err = witness.Append(f, p.Record)
		}
		if err != nil || f.Close() != nil {
			log.Fatal("cannot store a record: ", err)
		}
	}
	return listen(addr, func(conn net.Conn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			store(lines.Bytes())
		}
	}, func(datagram []byte) []byte {
		store(datagram)
		return nil
	})
}

// listen serves TCP and UDP in the background. A datagram gets the answer, unless that is nil.
func listen(addr string, stream func(net.Conn), datagram func([]byte) []byte) error {
	tcp, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	udp, err := net.ListenPacket("udp", addr)
	if err != nil {
		return fmt.Errorf("listen for datagrams: %w", err)
	}
	go func() {
		for {
			conn, err := tcp.Accept()
			if err != nil {
				log.Fatal(err)
			}
			go func() {
				stream(conn)
				_ = conn.Close()
			}()
		}
	}()
	go func() {
		buf := make([]byte, 1024)
		for {
			if n, from, err := udp.ReadFrom(buf); err == nil {
				if answer := datagram(buf[:n]); answer != nil {
					_, _ = udp.WriteTo(answer, from)
				}
			}
		}
	}()
	return nil
}
