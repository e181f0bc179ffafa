package codec

import "github.com/picket-dev/picket/agent/internal/core"

var stateFile = fileFormat[core.Stored]{
	kind: "state", version: 2, check: checkState,
	needs: func(s *core.Stored) uint64 { return versionFor(s.Offer.Timing, s.Bond.Timing) },
}

// SaveState replaces the file atomically. When it returns nil the state survives
// a power cut. After an error the file holds either the old state or the new.
func SaveState(path string, s core.Stored) error { return stateFile.save(path, &s) }

// LoadState returns nil, nil when there is no file.
func LoadState(path string) (*core.Stored, error) { return stateFile.load(path) }

func checkState(s *core.Stored) error {
	var c checker
	c.token("bootID", string(s.BootID), maxID)
	c.revision("ceiling", s.Ceiling)
	c.stamp("committed", s.Committed)
	c.instant("committedAt", s.CommittedAt)

	// Until a node has offered anything, it has no timing to store.
	if s.Offer.Armed || s.Offer.Timing != (core.Timing{}) {
		c.timing(s.Offer.Timing)
	}
	c.jury(s.Offer.Jury, "")
	c.pods("offer's spared", s.Offer.Spared)
	if s.Bond.Armed || s.Bond.Timing != (core.Timing{}) {
		c.timing(s.Bond.Timing)
	}
	for _, jury := range s.Bond.Juries {
		c.jury(jury, "")
	}
	c.pods("bond's spared", s.Bond.Spared)
	c.pods("offer's fenceable", s.Offer.Fenceable)
	c.pods("bond's fenceable", s.Bond.Fenceable)

	c.reason("fence", s.Fence)
	c.instant("fencedAt", s.FencedAt)
	c.require(s.Fences >= 0, "fences %d is negative", s.Fences)
	c.size("pods", len(s.Pods), maxPods)
	for _, pod := range s.Pods {
		c.id("pod", string(pod.UID))
		c.age("pauseLimit", pod.PauseLimit)
		switch pod.Mode {
		case core.ModeFence, core.ModeStrict, core.ModePause, core.ModeExempt:
		default:
			c.fail(ErrMalformed, "unknown mode %.60q", pod.Mode)
		}
	}
	c.pods("banned", s.Banned)

	c.token("juror", string(s.Juror), maxID)
	c.size("subjects", len(s.Subjects), maxNodes)
	seen := map[core.NodeName]bool{}
	for _, subject := range s.Subjects {
		c.node("subject", subject.Node)
		once(&c, "subjects", seen, subject.Node)
		c.stamp("vote", subject.Vote)
		c.token("follows", string(subject.Follows), maxID)
	}
	return c.err
}
