package main

import "time"

// benchmark is one entry of `make bench`.
type benchmark struct {
	name string
	// about says in a sentence what is measured.
	about string
	// limit ends a run that hangs. What it had measured by then is kept.
	limit time.Duration
	run   func(*run) error
	// next names the benchmark that follows in this run, if any.
	next string
}

// benchmarks is in the order of a run. No two run at once.
var benchmarks = []benchmark{{
	name: "failover", limit: 12 * time.Minute, run: measureFailover,
	about: "From a node's loss of every link to its taint, its pod's replacement and its clients' return, beside the floor and plain Kubernetes.",
}, {
	name: "failover-fast", limit: 8 * time.Minute, run: measureFastFailover,
	about: "The same with the instant and fast profiles, beside their floors.",
}, {
	name: "partial-cuts", limit: 20 * time.Minute, run: measurePartialCuts,
	about: "The same when a node loses only its peers or only the API, and just after the controller has started.",
}, {
	name: "one-link", limit: 12 * time.Minute, run: measureOneLink,
	about: "The same when one of five servers loses its link to etcd's leader.",
}, {
	name: "shutdown", limit: 8 * time.Minute, run: measureShutdown,
	about: "From the end of a pod on a machine that shuts down to its replacement's first write, beside a forced delete.",
}, {
	name: "postgres", limit: 20 * time.Minute, run: measurePostgres,
	about: "How long PostgreSQL's clients cannot commit when its node loses every link, beside a clean move, Patroni and plain Kubernetes.",
}, {
	name: "blackout", limit: 10 * time.Minute, run: measureBlackout,
	about: "From the end of an 8 s loss of every link to a pod's first answer through its Service, beside plain Kubernetes.",
}, {
	name: "flows", limit: 3 * time.Minute, run: measureFlows,
	about: "Deleting the flows of released pods from a table of 200,000, beside the kernel's filtered flush and `conntrack -D`.",
}, {
	name: "deadline", limit: 8 * time.Minute, run: func(r *run) error { return withPair(r, pair.measureThroughput) },
	about: "What the kernel's deadline costs of a pod's throughput through a Service, on an armed node beside a disarmed one.",
}, {
	name: "deadline-cpu", limit: 8 * time.Minute, run: func(r *run) error { return withPair(r, pair.measureCPU) },
	about: "The same for picket's CPU.",
}, {
	name: "idle", limit: 6 * time.Minute, run: func(r *run) error { return r.withCrowd(r.next == "stop", measureIdle) },
	about: "The memory, CPU and API load of an idle agent and its guard, with a jury of six, beside the kubelet's.",
}, {
	name: "stop", limit: 6 * time.Minute, run: func(r *run) error { return r.withCrowd(false, measureStop) },
	about: "From the end of a full node's permit to its pods' last write, with every core busy, beside killing them through containerd.",
}, {
	name: "stall", limit: 10 * time.Minute, run: measureStalls,
	about: "The longest stall that a node's pods survive, when it begins just before a heartbeat.",
}, {
	name: "scale-agents", limit: 6 * time.Minute, run: scaleAgents,
	about: "Traffic and failover time among 10 and 100 real agents, with a real apiserver and no kubelets.",
}, {
	name: "scale-controller", limit: 6 * time.Minute, run: scaleController,
	about: "One real replica's memory and request rate, with 5,000 Nodes and Leases and 150,000 pods in a real apiserver.",
}, {
	name: "scale-sim", limit: 10 * time.Minute, run: scaleSim,
	about: "Traffic and failover time among 10, 100 and 5,000 simulated nodes, and the loss of a zone of 1,600.",
}, {
	name: "false-fences", limit: 36 * time.Minute, run: measureFalseFences,
	about: "Fences of healthy nodes under saturated CPU, 5% packet loss and a 3 s stall of the apiserver every 15 s, with every profile.",
}}
