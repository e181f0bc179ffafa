package core

import "time"

// This file shortens the wait for a silent kubelet where the cause can be seen: the node runs
// an apiserver, which has served nothing since the node's link to a living peer broke. etcd's
// member there has lost its leader, and a kubelet never leaves an apiserver that answers its pings.
// A restart or an upgrade of the apiserver or of etcd breaks no link, and gets the whole wait.

// localAPI is what a node knows of the apiserver on its own machine.
type localAPI struct {
	// failing is when the first of an unbroken run of failed reads was sent, and failedAt the latest.
	failing           onset
	failedAt, askedAt Instant
	busy              bool
}

// ReadLocalAPI reports how Output.ReadLocalAPI ended. Missing means that the machine runs no apiserver.
func (a *Agent) ReadLocalAPI(outcome Outcome) {
	l := &a.health.localAPI
	l.busy, l.failedAt = false, l.askedAt
	l.failing.set(l.askedAt, outcome == Failed)
}

// askLocalAPI reads from it only while a link has lately broken.
func (a *Agent) askLocalAPI(now Instant, out *Output) {
	l := &a.health.localAPI
	switch {
	case l.busy:
	case !a.health.writable() || a.peers.count(a.offer.Jury, func(p *peer) bool { return a.lostLately(now, p) }) == 0:
		l.failing = 0
	case now.Since(l.askedAt) >= KubeletSilence/8:
		l.busy, l.askedAt, out.ReadLocalAPI = true, now, true
	}
}

// lostLately reports whether the peer fell silent at about the time of the kubelet's last renewal, or since.
func (a *Agent) lostLately(now Instant, p *peer) bool {
	return p.answered != 0 && !p.out && p.silent(now, a.timing().Suspect) && now.Since(p.answered) < 2*KubeletSilence
}

// brokenLinkWait is how long the local apiserver must have failed.
const brokenLinkWait = 10 * time.Second

// behindBrokenLink reports whether all signs agree on that cause.
func (a *Agent) behindBrokenLink(now Instant) bool {
	l := &a.health.localAPI
	// A peer's Lease counts only once it has been written between two reads, so the peer lives.
	lives := func(p *peer) bool { return p.fromLease && a.lostLately(now, p) }
	return l.failing.lasted(l.failedAt, brokenLinkWait) && a.peers.count(a.offer.Jury, lives) > 0
}
