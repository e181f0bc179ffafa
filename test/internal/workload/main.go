// Command workload is the program in the lab's pods.
//
//	workload pause              do nothing, as a sandbox does
//	workload sleep DURATION     a slow preStop hook
//	workload write [flags]      write to the witness, and answer clients
//	workload sink [flags]       store what writers send, as a witness on the network
//	workload flood [flags]      send to a drain as fast as possible, and record the rates
//	workload drain [flags]      discard what a flood sends
//	workload client [flags]     hold a connection, and record what comes of it
//	workload grow [flags]       write to the witness once, and then take memory
//	workload hog [flags]        keep threads busy for a while, from SIGUSR1 on
//	workload deadmount DIR      serve a filesystem that never answers
package main

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/picket-dev/picket/test/lab/witness"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: workload pause|sleep|write|sink|flood|drain|client|grow|hog|deadmount")
	}
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(mode string, args []string) error {
	flags := flag.NewFlagSet(mode, flag.ExitOnError)
	file := flags.String("witness", "", "the file to append to")
	ignoreTerm := flags.Bool("ignore-term", false, "carry on after SIGTERM")
	listen := flags.String("listen", "", "write: answer TCP and UDP on this address")
	data := flags.String("data", "", "write: also leave unflushed pages in this folder")
	files := flags.String("files", "", "write: first store 40 files in this folder, and flush each")
	busy := flags.String("busy", "", "write: also keep writing to this folder or block device")
	stat := flags.String("stat", "", "write: have another thread look this file up")
	webhook := flags.Bool("webhook", false, "write: answer as an admission webhook, with the key pair in TLS_CERT and TLS_KEY")
	address := flags.String("address", "", "write: hold this address and prefix on eth0 until SIGTERM")
	to := flags.String("to", "", "write: send each record to this sink, as udp://ADDRESS or tcp://ADDRESS")
	every := flags.Duration("every", 50*time.Millisecond, "write: the time between records")
	linger := flags.Duration("linger", 0, "carry on for this long after SIGTERM")
	threads := flags.Int("threads", 1, "hog: how many threads to keep busy")
	spin := flags.Duration("spin", time.Second, "hog: for how long")
	target := flags.String("target", "", "client, flood: the server's address")
	turn := flags.Int("turn", 0, "flood: 0 or 1, for two that take turns")
	udpPort := flags.Int("udp-from", 0, "client: use UDP, from this port")
	memory := flags.Int("memory", 0, "grow: how many MiB to take; 0 makes it crash instead")
	pause := flags.Duration("pause", 100*time.Millisecond, "client: wait in a read for this long between requests")
	if err := flags.Parse(args); err != nil {
		return err
	}
	term := make(chan os.Signal, 1)
	signal.Notify(term, syscall.SIGTERM, syscall.SIGINT)
	giveUp, err := takeAddress(*address)
	if err != nil {
		return err
	}
	if !*ignoreTerm {
		go func() { <-term; time.Sleep(*linger); giveUp(); os.Exit(0) }()
	}

	switch mode {
	case "pause":
		select {}
	case "sleep":
		d, err := time.ParseDuration(flags.Arg(0))
		time.Sleep(d)
		return err
	case "sink":
		if err := sink(*listen, filepath.Dir(*file)); err != nil {
			return err
		}
		select {}
	case "deadmount":
		return deadMount(flags.Arg(0))
	case "write", "client", "grow", "hog", "flood", "drain":
	default:
		return fmt.Errorf("unknown mode %q", mode)
	}
	f, err := os.OpenFile(*file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	p := process{file: f, id: witness.Identity{
		Node: os.Getenv("NODE"), Pod: os.Getenv("POD"), PodUID: os.Getenv("POD_UID"), Process: rand.Text()[:8],
	}}
	if *to != "" {
		p.send = sender(*to, *file)
	}
	if mode == "client" {
		if *target == "" {
			return errors.New("a client needs -target")
		}
		p.callForever(*target, *udpPort, *pause)
	}
	if mode == "flood" {
		return p.flood(*target, *turn)
	}
	if mode == "drain" {
		return p.drain(*listen)
	}
	if mode == "grow" {
		p.record(witness.Record{Event: witness.Write})
		return grow(*memory)
	}
	if mode == "hog" {
		p.hog(*threads, *spin)
	}
	if *listen != "" {
		serve := p.serve
		if *webhook {
			serve = p.admit
		}
		if err := serve(*listen); err != nil {
			return err
		}
	}
	if *stat != "" {
		go func() { _, _ = os.Stat(*stat) }()
	}
	if *files != "" {
		if err := p.storeFiles(*files); err != nil {
			return err
		}
	}
	if *busy != "" {
		if err := p.keepBusy(*busy); err != nil {
			return err
		}
	}
	dirty, err := p.dirtier(*data)
	if err != nil {
		return err
	}
	for {
		if err := dirty(); err != nil {
			return err
		}
		p.record(witness.Record{Event: witness.Write})
		time.Sleep(*every)
	}
}

type process struct {
	file *os.File
	id   witness.Identity
	// send takes the place of the file, if it is set.
	send func(witness.Record)
}

// record ends the process if it cannot: running unseen would hide an overlap.
func (p process) record(r witness.Record) {
	r.By = p.id
	if p.send != nil {
		p.send(r)
	} else if err := witness.Append(p.file, r); err != nil {
		log.Fatal(err)
	}
}
