package sim

import (
	"strconv"
	"strings"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// shared has faults that must fence nobody, one after another.
func (a *author) shared() {
	t := a.timing
	a.line("expect no-fence")
	slowest := profiles["coarse"]
	if a.oneIn(6) {
		slowest = profiles["relaxed"]
		a.line("profile %s %s", pick(a, "default", "relaxed"), a.some())
		a.wait(t.Term)
	}
	for range 1 + a.IntN(2) {
		switch a.IntN(18) {
		case 12:
			a.staggered("api "+string(pick(a, accessCut, accessMute, accessRefuse))+" %s", t.Suspect)
			a.wait(3 * t.Grace)
			a.staggered("api ok %s", t.Suspect)
		case 13:
			a.staggered("split %s", t.Suspect)
		case 14:
			// These two strike by chance, so a node may truly be the odd one out.
			a.line("expect no-mass-fence")
			for range 8 {
				a.outage()
				a.wait(t.Term)
				a.line("api up")
				a.wait(t.Term)
			}
		case 15:
			a.line("expect no-mass-fence")
			a.line("api flaky all")
			a.wait(4 * t.Grace)
		case 17:
			a.line("webhook %s", pick(a, webhookDead, webhookSlow))
			a.wait(4 * t.Grace)
		case 16:
			a.line("loss 20%%")
		case 0, 1:
			a.outage()
			if a.oneIn(2) {
				a.wait(2 * t.Grace)
				a.line("%s %s", pick(a, "crash", "disk hang", "disk fail", "profile brisk"), a.some())
			}
		case 2, 3:
			a.line("api %s all", pick(a, accessCut, accessMute, accessUnacked, accessLate, accessSlow, accessRefuse))
		case 4:
			a.line("cut all all")
			if a.oneIn(2) {
				a.line("run %v", 2*slowest.Renewal+2*slowest.Term)
				a.outage()
			}
		case 5:
			a.line("kubelet stop all")
			a.wait(2 * (core.KubeletSilence + core.KubeletWait))
		case 6:
			a.line("%s %s", pick(a, "rollout", "crash", "wipe", "crash-loop", "signal", "force-delete", "disarm"), a.some())
		case 7:
			a.line("uninstall %v", pick(a, 0, a.upTo(sec), a.upTo(t.Grace)))
		case 8:
			a.line("%s %s", pick(a, "profile brisk", "profile default", "dry-run on", "delete-lease", "garble-lease", "disk fail", "disk hang"), a.some())
		case 9:
			a.line("clock-step %s %s", pick(a, "1h", "-1h"), a.some())
			a.line("jitter %v", a.upTo(t.Heartbeat))
		case 10:
			n := a.anyNode()
			a.line("rollout %s", n)
			a.line("run %v", 2*sec)
			a.line("leave %s", n)
			a.wait(4 * t.Grace)
			a.line("join %s", n)
		default:
			a.line("backup")
			a.wait(2 * t.Renewal)
			a.outage()
			a.line("%s", pick(a, "restore", "restore carelessly"))
		}
		a.wait(4 * t.Grace)
		a.line("heal")
		// A fault lasts until the last request that it has swallowed is given up.
		a.line("run %v", max(t.Grace, core.SlowWrite)+t.Term)
		a.line("expect recovery")
	}
}

// staggered does the same to every node, at different times within the spread.
func (a *author) staggered(format string, spread time.Duration) {
	for _, i := range a.Perm(a.size) {
		a.line(format, "n"+strconv.Itoa(i+1))
		a.wait(spread / time.Duration(a.size))
	}
}

// blip cuts one node for long enough to fence, and not to be released.
func (a *author) blip() {
	t := profiles["lenient"]
	a.line("profile lenient %s", a.victim)
	a.line("run %v", t.Renewal)
	a.line("expect no-release")
	a.line("expect no-harm")
	a.line("isolate %s", a.victim)
	a.line("run %v", t.Term+a.upTo(t.Margin-3*t.Heartbeat))
}

// blackout cuts every link, and mends them node by node within the grace. Often no write gets through even then.
func (a *author) blackout() {
	t := a.timing
	a.line("expect no-release")
	a.line("expect no-harm")
	a.line("cut all all")
	a.line("api cut all")
	a.line("controller c2 api cut")
	a.line("run %v", t.Term+t.Renewal+a.upTo(2*t.Grace))
	if a.oneIn(4) {
		a.line("controller c2 restart")
	}
	if a.oneIn(4) {
		a.line("crash %s", a.some())
		a.line("run %v", t.Term)
	}
	a.line("%s", pick(a, "webhook off", "webhook off", "webhook dead", "webhook slow", "api down"))
	a.line("controller c2 api ok")
	var back []string
	for _, i := range a.Perm(a.size) {
		back = append(back, "n"+strconv.Itoa(i+1))
		a.line("api ok n%d", i+1)
		a.line("mend n%d %s", i+1, strings.Join(back, ","))
		a.wait(t.Grace / time.Duration(a.size))
	}
	a.line("run %v", t.Term)
	a.line("expect resumed all")
	a.line("run %v", t.Grace)
	a.line("expect forgiven all")
}
