// Package remote carries the lab's requests into its guest, one to a TCP connection.
//
// It asks for no credentials. Only the lab's own hosts can reach the guest.
package remote

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"time"
)

// Port is where the guest listens.
const Port = 7900

// Request is one thing for the guest to do. Exactly one field is set.
type Request struct {
	// Run runs a program, which is killed if the connection ends first.
	Run []string
	// Read sends the content of a file, which is far cheaper than a new process.
	Read string
	// Probe opens a TCP connection to an address, and closes it.
	Probe string
	// Relay lasts until the guest is powered off.
	Relay *Relay
	// SetClock sets the guest's wall clock.
	SetClock time.Time
}

// Relay passes the connections to a Unix socket in the guest on to a TCP address.
type Relay struct{ Socket, To string }

// frame is a piece of an answer. The last one is Done.
type frame struct {
	Stdout, Stderr []byte
	Done           bool
	Err            string
	NotExist       bool
}

// Call sends a request, copies its output, and closes conn once the request or ctx has ended.
func Call(ctx context.Context, conn net.Conn, request Request, stdout, stderr io.Writer) error {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := gob.NewEncoder(conn).Encode(request); err != nil {
		return errors.Join(ctx.Err(), err)
	}
	for answer := gob.NewDecoder(conn); ; {
		var f frame
		if err := answer.Decode(&f); err != nil {
			return errors.Join(ctx.Err(), fmt.Errorf("the guest's answer broke off: %w", err))
		}
		_, outErr := stdout.Write(f.Stdout)
		_, errErr := stderr.Write(f.Stderr)
		switch err := errors.Join(outErr, errErr); {
		case err != nil:
			return err
		case f.NotExist:
			return &fs.PathError{Op: "read", Path: request.Read, Err: fs.ErrNotExist}
		case f.Err != "":
			return errors.New(f.Err)
		case f.Done:
			return nil
		}
	}
}
