package lab

import (
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/programs"
)

// LendPrograms lets the pod's containers run the machine's programs and those that
// package programs has fetched, at their usual paths. The lab has no registry from
// which to pull the image of a storage client or a database.
func LendPrograms(pod *corev1.PodSpec) error {
	cache, err := programs.CacheDir()
	if err != nil {
		return err
	}
	for i, dir := range []string{"/usr", "/bin", "/lib", "/lib64", cache} {
		if _, err := os.Stat(dir); err != nil {
			continue
		}
		name := fmt.Sprint("programs-", i)
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}})
		for c := range pod.Containers {
			container := &pod.Containers[c]
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir, ReadOnly: true})
		}
	}
	return nil
}
