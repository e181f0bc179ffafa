// Command demo cuts a node of a real three-node cluster off, and shows picket
// moving its writer, or its PostgreSQL server.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

const nodes = 3

func main() {
	cut := flag.String("cut", "cable", "what the writer's node loses: cable (everything), api or peers")
	profile := flag.String("profile", "default", "picket's profile: instant, fast, default or relaxed")
	workload := flag.String("workload", "writer", "what runs on that node: writer, or postgres on a network volume")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *cut, *profile, *workload)
	interrupted := ctx.Err() != nil
	stop()
	switch {
	case interrupted:
		fmt.Fprintln(os.Stderr, "Interrupted.")
		os.Exit(130)
	case err != nil:
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, cutName, profile, workloadName string) (err error) {
	cut, known := cuts[cutName]
	if !known {
		return fmt.Errorf("unknown cut %q: use cable, api or peers", cutName)
	}
	if !slices.Contains([]string{"instant", "fast", "default", "relaxed"}, profile) {
		return fmt.Errorf("unknown profile %q: use instant, fast, default or relaxed", profile)
	}
	workload, known := workloads[workloadName]
	if !known {
		return fmt.Errorf("unknown workload %q: use writer or postgres", workloadName)
	}
	if err := programs.NeedRoot(); err != nil {
		return err
	}
	if err := stage("Building picket", func() error { _, err := product.Binary(); return err }); err != nil {
		return err
	}

	var cluster *lab.Cluster
	if err := stage("Starting Kubernetes on three nodes (the first run fetches it)", func() (err error) {
		cluster, err = lab.Start(ctx, lab.Config{Nodes: nodes})
		return err
	}); err != nil {
		return err
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			dir, _ := cluster.Dump("demo") // What could be copied is there.
			err = fmt.Errorf("%w\nThe cluster's logs are in %s", err, dir)
		}
		fmt.Println()
		err = errors.Join(err, stage("Removing the cluster", func() error { return errors.Join(cluster.Close(), workload.close()) }))
	}()

	if err := stage("Applying deploy/picket.yaml", func() error {
		if err := product.Install(ctx, cluster, profile); err != nil {
			return err
		}
		if _, err := cluster.WaitPods(ctx, product.Namespace, product.Controllers, nodes); err != nil {
			return err
		}
		return product.WaitProtected(ctx, cluster, nodes-1)
	}); err != nil {
		return err
	}

	s := story{cluster: cluster, victim: cluster.Nodes()[0], cut: cut, workload: workload}
	ns, err := cluster.NewNamespace(ctx, "demo")
	if err != nil {
		return err
	}
	if s.writer, err = workload.start(ctx, cluster, ns, s.victim); err != nil {
		return err
	}
	if err := stage("Waiting for "+s.victim.Name+" to renew its Lease", func() error { return s.awaitRenewal(ctx) }); err != nil {
		return err
	}
	fmt.Println()
	return s.tell(ctx)
}

// stage shows a step of the set-up and how long it took.
func stage(what string, do func() error) error {
	fmt.Print(what, " ... ")
	began := time.Now()
	if err := do(); err != nil {
		fmt.Println()
		return err
	}
	fmt.Printf("%.0f s\n", time.Since(began).Seconds())
	return nil
}
