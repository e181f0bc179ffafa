package kube

import (
	"context"
	"encoding/json"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Evict deletes this very pod gracefully, if its disruption budget allows. With
// rehearse it only asks whether it could.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod, rehearse bool) error {
	eviction := struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta    `json:"metadata"`
		Options         metav1.DeleteOptions `json:"deleteOptions"`
	}{
		metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	// With no grace the pod would leave the API, and be replaced, before its kubelet has stopped it.
	if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil && *grace == 0 {
		eviction.Options.GracePeriodSeconds = new(int64(1))
	}
	if rehearse {
		eviction.Options.DryRun = []string{metav1.DryRunAll}
	}
	body, err := json.Marshal(eviction)
	if err != nil {
		return err
	}
	request := c.Pods(pod.Namespace).request(http.MethodPost).SetHeader("Content-Type", runtime.ContentTypeJSON)
	return request.Name(pod.Name).SubResource("eviction").Body(body).Do(ctx).Error()
}
