// Package guard keeps a node's permit in force when its agent fails.
//
// The agent posts its deadline through a [Link]. A second process, the guard
// ([Run]), fences the node if that deadline passes, replaces an agent that died
// or hangs, and feeds the hardware watchdog that stands behind them both.
//
// The two share one memory-mapped record on a tmpfs, so neither has to answer
// the other and the deadline outlives both. Who is running is told by locks on
// that file, which the kernel drops with their holder.
//
// What renews a permit must be as strong as what ends it, so [ProtectAgent] and
// [EnterAgentCgroup] give the agent the guard's share of a busy node.
package guard

import (
	"errors"
	"log/slog"
	"time"

	"github.com/picket-dev/picket/fence"
)

// ErrAgentRunning means that another agent has precedence on this node.
var ErrAgentRunning = errors.New("another picket agent is running on this node")

// Options says where the node's files are and how to start the other processes.
type Options struct {
	// RunDir is a folder on a tmpfs that all agents of this node share. The other
	// three are those of fence.Config.
	RunDir, HostRoot, RuntimeSocket, OwnNamespace string
	// WatchdogDevice is the host's path of the watchdog, or empty for none.
	WatchdogDevice string
	// WatchdogTimeout is the longest timeout that the device may have. Devices
	// count whole seconds, so it is rounded down.
	WatchdogTimeout time.Duration
	// GuardArgs are the arguments with which this executable calls Run.
	GuardArgs []string
	// StandInArgs are the arguments with which it becomes a stand-in agent.
	StandInArgs []string
	// StandIn says that the caller is itself a stand-in.
	StandIn bool
	Logger  *slog.Logger `json:"-"`
}

// Inherited is what the previous agent of this boot left.
type Inherited struct {
	Armed bool
	// Deadline is the end of its permit on CLOCK_BOOTTIME. Once it has passed, only
	// a post with Fenced replaces it, with the deadline that this post carries.
	Deadline time.Duration
	// Fired means that the deadline passed, or that the agent had fenced the node.
	Fired bool
	// SilentSince is when it last posted, on CLOCK_BOOTTIME, or zero if it never did.
	SilentSince time.Duration
	// Crashes counts the agents that ended uncleanly within the last minute.
	Crashes int
}

// Post is the agent's state, as far as the guard needs it.
type Post struct {
	Armed bool
	// Deadline is the permit's end on CLOCK_BOOTTIME.
	Deadline time.Duration
	// Fenced means that the agent has itself fenced the node, and Verified that
	// it has also verified that fence.
	Fenced, Verified bool
	// Current is what is held now. Released pods stay held even when the node is
	// not fenced, or is disarmed. An order with an unchanged Serial is not read.
	Current fence.Order
	// OnExpiry is what to enforce once the deadline has passed or Fenced is set.
	OnExpiry fence.Order
	Lapse    Lapse
	// Patience is how long the agent may go without posting before it is taken
	// for hung and killed. Zero is for ever.
	Patience time.Duration
}

const (
	// tick is the longest that the guard sleeps while it has anything to do. It leaves four
	// feeds within the shortest watchdog timeout. Otherwise it sleeps for idleTick, as its supervisor does.
	tick     = 250 * time.Millisecond
	idleTick = 2 * tick
	// yieldTime is how long a process gets to give way before it is killed.
	yieldTime = 250 * time.Millisecond
	// exitTime is how long a killed or stopping process gets to vanish.
	exitTime = 2 * time.Second
	// crashWindow is how long a crash counts.
	crashWindow = time.Minute
)

// limits are the long waits. Tests shorten them.
var limits = struct {
	// start is the time from a process's start to its first sign of life.
	start time.Duration
	// guardSilence is how long a guard may go without a turn.
	guardSilence time.Duration
	// abandoned is how long without a real agent means that none will return.
	abandoned time.Duration
}{start: 20 * time.Second, guardSilence: 3 * time.Second, abandoned: 10 * time.Second}
