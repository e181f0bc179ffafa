package pods

import (
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Every kind of source in the API is tried, so one that a later API adds is covered too.
func TestHasVolume(t *testing.T) {
	local := []string{"HostPath", "EmptyDir", "GitRepo", "Image", "Secret", "ConfigMap", "DownwardAPI", "Projected"}
	has := func(source corev1.VolumeSource) bool {
		scratch := corev1.Volume{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
		pod := &corev1.Pod{Spec: corev1.PodSpec{Volumes: []corev1.Volume{scratch, {VolumeSource: source}}}}
		Slim(pod)
		got, _ := Policy{}.Classify(pod, nil)
		return got.HasVolume
	}
	for kind := range reflect.TypeFor[corev1.VolumeSource]().Fields() {
		var source corev1.VolumeSource
		value := reflect.New(kind.Type.Elem())
		reflect.ValueOf(&source).Elem().FieldByIndex(kind.Index).Set(value)
		if got, want := has(source), !slices.Contains(local, kind.Name); got != want {
			t.Errorf("%s: got %v, want %v", kind.Name, got, want)
		}

		switch readOnly := value.Elem().FieldByName("ReadOnly"); readOnly.Kind() {
		case reflect.Bool:
			readOnly.SetBool(true)
		case reflect.Pointer:
			readOnly.Set(reflect.ValueOf(new(true)))
		default:
			continue
		}
		if got, want := has(source), kind.Name == "PersistentVolumeClaim"; got != want {
			t.Errorf("read-only %s: got %v, want %v", kind.Name, got, want)
		}
	}
	if !has(corev1.VolumeSource{}) {
		t.Error("a source that this release cannot decode does not count as a volume")
	}
}
