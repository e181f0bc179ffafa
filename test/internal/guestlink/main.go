// Command guestlink is both ends of the lab's way into its guest.
//
//	guestlink serve                    in the guest: bring the network up, and answer requests
//	guestlink run ADDRESS PROGRAM...   outside it: run a program there, for as long as this lives
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/picket-dev/picket/test/internal/network"
	"github.com/picket-dev/picket/test/internal/remote"
)

func main() {
	err := errors.New("usage: guestlink serve|run ARGS")
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "serve":
		err = serve()
	case len(args) > 2 && args[0] == "run":
		err = run(args[1], args[2:])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	slot, families, err := place()
	if err != nil {
		return err
	}
	if out, err := exec.Command("modprobe", "virtio_net").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	if err := network.Configure("eth0", slot, families); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprintf("%s:%d", network.IPv4.Addr(slot), remote.Port))
	if err != nil {
		return err
	}
	return remote.Serve(listener)
}

// place reads the guest's place on the network from the kernel's command line. Any other
// machine has none there, and so is left alone.
func place() (network.Slot, []network.Family, error) {
	line, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return 0, nil, err
	}
	words, families := strings.Fields(string(line)), []network.Family{network.IPv4}
	if slices.Contains(words, "lab.dualstack=true") {
		families = append(families, network.IPv6)
	}
	for _, word := range words {
		if value, ok := strings.CutPrefix(word, "lab.slot="); ok {
			slot, err := strconv.Atoi(value)
			return network.Slot(slot), families, err
		}
	}
	return 0, nil, errors.New("serve runs only in the lab's guest")
}

func run(address string, argv []string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	return remote.Call(context.Background(), conn, remote.Request{Run: argv}, os.Stdout, os.Stderr)
}
