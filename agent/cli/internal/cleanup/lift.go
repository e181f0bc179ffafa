package cleanup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/fence"
)

const liftTimeout = 10 * time.Second

// The fence's marks, as docs/fence.md gives them.
var (
	holdAttrs = []string{"trusted.picket.v1.held", "trusted.picket.v1.pids-max"}
	tableName = "picket"
)

// heldPods lists the pods whose cgroups are marked as held, whatever any file says.
func heldPods(hostRoot string) []fence.PodUID {
	return podsWhere(hostRoot, func(cgroup string) bool {
		return slices.ContainsFunc(holdAttrs, func(attr string) bool {
			_, err := unix.Getxattr(cgroup, attr, nil)
			return err == nil
		})
	})
}

func podsWhere(hostRoot string, test func(cgroup string) bool) (pods []fence.PodUID) {
	// A cgroup that vanishes holds nothing.
	_ = filepath.WalkDir(filepath.Join(hostRoot, "sys/fs/cgroup")+"/", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && test(path) {
			pods = append(pods, podOf(entry.Name()))
		}
		return nil
	})
	slices.Sort(pods)
	return slices.Compact(pods)
}

// podOf reads the name that either cgroup driver gives a pod's cgroup.
func podOf(cgroup string) fence.PodUID {
	uid := strings.TrimSuffix(cgroup, ".slice")
	if i := strings.LastIndex(uid, "pod"); i >= 0 {
		uid = uid[i+len("pod"):]
	}
	return fence.PodUID(strings.ReplaceAll(uid, "_", "-"))
}

func hasTable() bool {
	conn, err := nftables.New()
	if err != nil {
		return false
	}
	// A kernel without nftables has no table.
	found, _ := conn.ListTableOfFamily(tableName, nftables.TableFamilyINet)
	return found != nil
}

// lift kills what is left in the held pods before it lets go of them. A paused
// process would carry on as if it had not been replaced, while a container starts
// again only if the kubelet still wants it. For the same reason it fails the queue of
// every sealed volume, and opens no seal unless that is proven.
func lift(ctx context.Context, cfg fence.Config, held []fence.PodUID) error {
	seals, err := fence.Seals(cfg.RunDir)
	if err != nil {
		return err
	}
	f, err := fence.New(cfg)
	if err != nil {
		return err
	}
	kill := fence.Order{Serial: 1, Pods: map[fence.PodUID]fence.Action{}}
	for _, uid := range held {
		kill.Pods[uid] = fence.Kill
	}
	existing := podsWhere(cfg.HostRoot, func(string) bool { return true })
	for _, seal := range seals {
		for _, uid := range seal.Pods {
			// A pod that has a cgroup and is not held was spared, and keeps its volume.
			if pod := fence.PodUID(uid); slices.Contains(held, pod) || !slices.Contains(existing, pod) {
				kill.Pods[pod] = fence.Discard
			}
		}
	}
	err = reach(ctx, f, kill, "stopped", func() bool {
		var unread error
		seals, unread = fence.Seals(cfg.RunDir)
		return f.Report().Stopped && len(seals) == 0 && unread == nil
	})
	for _, seal := range seals {
		err = errors.Join(err, fmt.Errorf("the volume %s stays sealed, as its queue is not proven empty: %s", seal.Volume, seal.Remedy))
	}
	// A seal that stays does not need the deadline, which would silence every later pod.
	if f.Report().Stopped {
		err = errors.Join(err, fence.RemoveDeadline(cfg.HostRoot))
	}
	if err == nil {
		err = reach(ctx, f, fence.Order{Serial: 2}, "let go of", func() bool { return len(heldPods(cfg.HostRoot)) == 0 && !hasTable() })
	}
	return errors.Join(err, f.Close())
}

func reach(ctx context.Context, f *fence.Fence, order fence.Order, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, liftTimeout)
	defer cancel()
	for f.Enforce(order); !done(); {
		if !clock.Sleep(ctx, 50*time.Millisecond) {
			return fmt.Errorf("the held pods could not be %s: %s: %w", what, strings.Join(f.Report().Problems, "; "), ctx.Err())
		}
	}
	return nil
}
