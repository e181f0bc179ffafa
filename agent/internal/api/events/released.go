package events

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	releasedAnnotation = "picket.dev/released"
	releasedVersion    = 1
	// maxReleased keeps the annotation well within the API's limit, with the longest names.
	maxReleased = 256
)

// Pod is a released pod, with what it takes to find its replacement once it is gone.
type Pod struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Owner     types.UID `json:"owner,omitempty"`
}

type releasedList struct {
	Version int   `json:"version"`
	Pods    []Pod `json:"pods"`
}

func annotate(released []*corev1.Pod) map[string]string {
	if len(released) == 0 {
		return nil
	}
	list := releasedList{Version: releasedVersion}
	for _, object := range released[:min(len(released), maxReleased)] {
		pod := Pod{Namespace: object.Namespace, Name: object.Name, UID: object.UID}
		if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
			pod.Owner = owner.UID
		}
		list.Pods = append(list.Pods, pod)
	}
	data, _ := json.Marshal(list) // It holds only strings and a number.
	return map[string]string{releasedAnnotation: string(data)}
}

// Released returns the pods that an Event names, if it names any in a version that is known.
func Released(event *corev1.Event) []Pod {
	var list releasedList
	if json.Unmarshal([]byte(event.Annotations[releasedAnnotation]), &list) != nil || list.Version != releasedVersion {
		return nil
	}
	return list.Pods
}

// Time returns when an Event happened. The API keeps whole seconds, which cannot
// order a failover, but the name that a Recorder gives has the nanoseconds.
func Time(event *corev1.Event) time.Time {
	nanos, err := strconv.ParseInt(strings.TrimPrefix(event.Name, "picket."), 16, 64)
	if exact := time.Unix(0, nanos); err == nil && exact.Unix() == event.FirstTimestamp.Unix() {
		return exact
	}
	return event.FirstTimestamp.Time
}
