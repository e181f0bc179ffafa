// Package cleanup takes what picket has left off one machine, with no API.
package cleanup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/guard"
	"github.com/picket-dev/picket/agent/internal/node/machine"
	"github.com/picket-dev/picket/agent/internal/table"
	"github.com/picket-dev/picket/fence"
)

// Options has the folders that the agent was given.
type Options struct {
	HostRoot, StateDir, RunDir string
	// Force goes ahead where that could make two writers.
	Force bool
	// Purge also removes the journal, and all else in StateDir.
	Purge bool
}

// Result says what was taken away.
type Result struct {
	Version int            `json:"version"`
	Guard   bool           `json:"guard"`
	Table   bool           `json:"nftablesTable"`
	Lifted  []fence.PodUID `json:"lifted"`
	// Warnings are the dangers that were accepted.
	Warnings []string `json:"warnings"`
}

// Print writes the result for people.
func (r Result) Print(w io.Writer) error {
	var page table.Page
	for _, warning := range r.Warnings {
		page.Line("Warning: %s.", warning)
	}
	if r.Guard {
		page.Line("Stopped the guard.")
	}
	for _, uid := range r.Lifted {
		page.Line("Lifted the hold on pod %s.", uid)
	}
	if r.Table {
		page.Line("Removed the nftables table.")
	}
	page.Line("This machine has no guard, hold, seal or nftables table of picket's.")
	return page.Print(w)
}

// Run cleans up. A refusal changes nothing.
func Run(ctx context.Context, opts Options) (Result, error) {
	result := Result{Version: 1, Lifted: []fence.PodUID{}, Warnings: []string{}}
	if err := opts.check(); err != nil {
		return result, err
	}
	log := slog.New(slog.DiscardHandler)
	fenceConfig := fence.Config{HostRoot: opts.HostRoot, RunDir: opts.RunDir, Logger: log}
	allow := func(remains guard.Remains) error {
		stored, storedErr := codec.LoadState(filepath.Join(opts.StateDir, stateFile))
		result.Guard, result.Table, result.Warnings = remains.Guarded, hasTable(), []string{}
		seals, err := fence.Seals(opts.RunDir)
		if err != nil {
			return fmt.Errorf("cannot tell which volumes are sealed: %w", err)
		}
		danger := cmp.Or(judge(remains, stored, storedErr != nil, heldPods(opts.HostRoot)), judgeSeals(seals))
		switch {
		case danger != "" && !opts.Force:
			return fmt.Errorf("%s. Nothing was changed. Once you know that the kubelet is in touch with the API and that no controller of picket's runs, use --force", danger)
		case danger != "":
			result.Warnings = append(result.Warnings, danger)
		case stored != nil && stored.Bond.Armed:
			result.Warnings = append(result.Warnings, "this node's Lease may still say armed: delete it, or run picket uninstall")
		}
		return nil
	}
	err := guard.Dismantle(ctx, guard.Options{RunDir: opts.RunDir, HostRoot: opts.HostRoot, GuardArgs: []string{"guard", opts.RunDir}, Logger: log}, allow, func() error {
		result.Lifted = append(result.Lifted, heldPods(opts.HostRoot)...)
		if err := lift(ctx, fenceConfig, result.Lifted); err != nil {
			return err
		}
		return opts.removeFiles()
	})
	if errors.Is(err, guard.ErrAgentRunning) {
		return result, fmt.Errorf("stop the agent first, by picket uninstall or systemctl disable --now picket-agent: %w", err)
	}
	if err == nil {
		// A folder that holds anything else stays.
		_, _ = os.Remove(opts.RunDir), os.Remove(opts.StateDir)
	}
	return result, err
}

// judge says how cleaning up could make two writers, or returns "".
func judge(remains guard.Remains, stored *core.Stored, damaged bool, held []fence.PodUID) string {
	switch {
	case remains.Fired || len(held) > 0 && stored != nil && stored.Fence != "":
		return "this node is fenced, and its pods may have been replaced: if the kubelet has not heard of that, it starts them again, and each runs twice"
	case remains.Armed:
		return "this node is armed: without its guard, pods that still run could be replaced"
	case len(held) == 0:
		return ""
	case stored != nil && slices.ContainsFunc(held, func(uid fence.PodUID) bool { return slices.Contains(stored.Banned, core.PodUID(uid)) }):
		return fmt.Sprintf("the pods %v are held because they were released or have lost a volume: delete them, and the holds end by themselves", held)
	case damaged:
		return fmt.Sprintf("the pods %v are held, and the state that says why cannot be read: they may have been replaced", held)
	}
	return fmt.Sprintf("the pods %v are held, and nothing shows that they have not been replaced", held)
}

// judgeSeals says what cleaning up would cost the sealed volumes, or returns "".
func judgeSeals(seals []fence.Seal) string {
	if len(seals) == 0 {
		return ""
	}
	return fmt.Sprintf("the volume %s is sealed, and may have another owner by now: its queued writes have to be dropped", seals[0].Volume)
}

// stateFile and the patterns below are the agent's and the fence's files.
const stateFile = "state.json"

func (o Options) removeFiles() error {
	errs := []error{machine.BootUnit{HostRoot: o.HostRoot, StateDir: o.StateDir}.Remove()}
	for dir, patterns := range map[string][]string{
		o.RunDir:   {"stopping", "agent-pod.v1", "anchor.v1", "shutdown.v1", "link.json", "spent-*.json", "seal-*.json", "transport-*.json", "addresses-*.json", "clients-*.json"},
		o.StateDir: {stateFile, "contacts.json", "keyring.json", "config.yaml"},
	} {
		for _, pattern := range patterns {
			names, err := fs.Glob(os.DirFS(dir), pattern)
			errs = append(errs, err)
			for _, name := range names {
				errs = append(errs, os.Remove(filepath.Join(dir, name)))
			}
		}
	}
	if o.Purge {
		errs = append(errs, os.RemoveAll(o.StateDir))
	}
	return errors.Join(errs...)
}

func (o Options) check() error {
	switch {
	case !filepath.IsAbs(o.HostRoot) || !filepath.IsAbs(o.StateDir) || !filepath.IsAbs(o.RunDir):
		return errors.New("--host-root, --state-dir and --run-dir must be absolute paths")
	case filepath.Clean(o.StateDir) == filepath.Clean(o.RunDir):
		return errors.New("--state-dir and --run-dir must differ")
	case o.Purge && filepath.Base(o.StateDir) != "picket":
		return fmt.Errorf("--purge removes only a folder named picket, and the state is in %s", o.StateDir)
	case os.Geteuid() != 0:
		return errors.New("this changes cgroups and nftables, and so needs root")
	}
	if _, err := os.Stat(filepath.Join(o.HostRoot, "sys/fs/cgroup")); err != nil {
		return fmt.Errorf("cannot see the host under %s: %w", o.HostRoot, err)
	}
	return nil
}
