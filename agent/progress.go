package agent

import (
	"slices"
	"strings"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/fence"
)

// present lists the pods from the API that the kernel has. Any goroutine may call it.
func (e *enforcer) present() []core.PodUID { return fromAPI(e.fence.Report().Present) }

// progress translates the fence's latest report.
func (e *enforcer) progress() core.Progress {
	report := e.fence.Report()
	progress := core.Progress{
		Serial: report.Serial, Verified: report.Stopped, Problem: strings.Join(report.Problems, "; "),
		Present: fromAPI(report.Present), Spent: fromAPI(report.Spent), Unsafe: fromAPI(report.Unsafe), Sealed: fromAPI(report.Sealed),
	}
	for _, stuck := range report.Stuck {
		progress.Stuck = append(progress.Stuck, core.StuckVolume(stuck))
	}
	same := report.Survey == e.surveyed && slices.Equal(report.Inside, e.inside) && slices.Equal(report.Outside, e.outside)
	if report.Survey != nil && !same {
		e.surveyed, e.inside, e.outside = report.Survey, report.Inside, report.Outside
		progress.Survey = translateSurvey(report.Survey)
		progress.Survey.Inside, progress.Survey.Outside = fromAPI(report.Inside), fromAPI(report.Outside)
	}
	return progress
}

var obstacles = map[fence.Obstacle]core.Reason{
	fence.UnknownTransport: core.ReasonUnknownTransport, fence.NoShutdown: core.ReasonNoShutdown, fence.SharedWithHost: core.ReasonSharedWithHost,
}

func translateSurvey(from *fence.Survey) *core.Survey {
	survey := &core.Survey{Started: fromAPI(from.Started)}
	for _, v := range from.Volumes {
		volume := core.Volume{
			Name: v.Name, Obstacle: obstacles[v.Obstacle], Detail: v.Detail,
			ReadOnly: v.ReadOnly, Direct: v.Direct, Lingers: v.Lingers, Stalls: v.Stalls, Fails: v.Fails,
		}
		for _, uid := range v.Pods {
			if volume.Pods = append(volume.Pods, core.PodUID(uid)); isStatic(uid) {
				survey.Untouchable = append(survey.Untouchable, core.PodUID(uid))
			}
		}
		survey.Volumes = append(survey.Volumes, volume)
	}
	return survey
}

// isStatic goes by the UID, which for a static pod is a hash and not a UUID.
func isStatic(uid string) bool { return !strings.Contains(uid, "-") }

// fromAPI leaves out static pods.
func fromAPI[UID ~string](uids []UID) []core.PodUID {
	var kept []core.PodUID
	for _, uid := range uids {
		if !isStatic(string(uid)) {
			kept = append(kept, core.PodUID(uid))
		}
	}
	return kept
}
