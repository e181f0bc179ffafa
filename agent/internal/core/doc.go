// Package core holds every decision that picket makes, as state machines that
// read no clock and open nothing. Callers feed in time, messages and results,
// and carry out what comes back. The agent, the controller and the simulator
// all drive this same code.
//
// [Agent] is one node: the holder of a permit, and a juror for other nodes.
// [Controller] is one replica of the cluster side. Comments cite the numbered
// rules of docs/protocol.md.
//
// Nothing here is safe for concurrent use. Slices that cross the boundary, in
// either direction, are never modified afterwards.
package core
