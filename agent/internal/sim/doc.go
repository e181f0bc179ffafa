// Package sim runs the production core in a simulated cluster, and holds it to
// picket's promises.
//
// Only the world is faked: the API, kubelets, workloads, the fence, the guard,
// disks, clocks and the network. A run is a script of faults and a seed, and
// always takes the same course. [Play] runs a script, and [Generate] writes one
// from a seed. The manual is docs/simulator.md.
package sim
