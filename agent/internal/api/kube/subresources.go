package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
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

// SetPodCondition sets a condition of this very pod, and its phase unless that is empty. With
// a version, it does so only if the pod has not changed since.
func (c *Client) SetPodCondition(ctx context.Context, pod *corev1.Pod, version string, phase corev1.PodPhase, condition corev1.PodCondition) error {
	condition.LastTransitionTime = metav1.Now()
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   corev1.PodStatus  `json:"status"`
	}{metav1.ObjectMeta{UID: pod.UID, ResourceVersion: version}, corev1.PodStatus{Phase: phase, Conditions: []corev1.PodCondition{condition}}})
	if err == nil {
		_, err = c.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, "status")
	}
	return err
}

// maxProxied bounds an answer, which comes from a node and not from the API.
const maxProxied = 4 << 20

// FromNode has an apiserver fetch a path from a node's port, by plain HTTP. It takes
// the right to get nodes/proxy.
func (c *Client) FromNode(ctx context.Context, node string, port uint16, path string) ([]byte, error) {
	body, err := c.core.Get().MaxRetries(0).Resource("nodes").Name(fmt.Sprintf("http:%s:%d", node, port)).SubResource("proxy").Suffix(path).Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	return io.ReadAll(io.LimitReader(body, maxProxied))
}

// Token is a credential of a ServiceAccount.
type Token struct {
	Value   string      `json:"token"`
	Expires metav1.Time `json:"expirationTimestamp"`
}

type tokenRequest struct {
	ExpirationSeconds int64 `json:"expirationSeconds"`
	BoundObjectRef    struct {
		metav1.TypeMeta `json:",inline"`
		Name            string    `json:"name"`
		UID             types.UID `json:"uid"`
	} `json:"boundObjectRef"`
}

// NodeToken issues a token that names the node, as those of its pods do, and that
// ends with the Node. The apiserver may give it less time than is asked for.
func (c *Client) NodeToken(ctx context.Context, namespace, account string, node *corev1.Node, lifetime time.Duration) (Token, error) {
	request := Object[tokenRequest, Token]{TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"}}
	request.Spec.ExpirationSeconds = int64(lifetime.Seconds())
	bound := &request.Spec.BoundObjectRef
	bound.APIVersion, bound.Kind, bound.Name, bound.UID = "v1", "Node", node.Name, node.UID
	body, err := json.Marshal(request)
	if err != nil {
		return Token{}, err
	}
	result := c.core.Post().MaxRetries(0).Namespace(namespace).Resource("serviceaccounts").Name(account).SubResource("token").
		SetHeader("Content-Type", runtime.ContentTypeJSON).SetHeader("Accept", runtime.ContentTypeJSON).Body(body).Do(ctx)
	if err := result.Error(); err != nil {
		return Token{}, err
	}
	body, _ = result.Raw() // Its error is the one above.
	if err := json.Unmarshal(body, &request); err != nil {
		return Token{}, fmt.Errorf("read the apiserver's answer: %w", err)
	}
	if request.Status.Value == "" {
		return Token{}, errors.New("the apiserver's answer has no token")
	}
	return request.Status, nil
}

// Cluster says how this client finds and recognises the apiserver, in a form that
// needs no file of this machine. It holds no credential.
func (c *Client) Cluster() (*clientcmdapi.Cluster, error) {
	if c.config.Insecure || c.pool.scheme != "https" {
		return nil, errors.New("this kubeconfig does not verify the apiserver, and whoever posed as one could keep a cut-off node running")
	}
	cluster := &clientcmdapi.Cluster{Server: c.config.Host, TLSServerName: c.config.ServerName, CertificateAuthorityData: c.config.CAData}
	var err error
	if len(cluster.CertificateAuthorityData) == 0 && c.config.CAFile != "" {
		cluster.CertificateAuthorityData, err = os.ReadFile(c.config.CAFile)
	}
	return cluster, err
}
