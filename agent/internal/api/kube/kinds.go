package kube

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"
)

// builtIn gives the objects of a kind whose Go types are in the binary. L is the list of T.
func builtIn[T, L any, P interface {
	*L
	list
}](c *Client, group *rest.RESTClient, plural, namespace string) Resource[T] {
	return Resource[T]{c, group, c.params, plural, namespace, func() list { return P(new(L)) }, nil}
}

// Leases gives the Leases of a namespace, or of all if it is empty.
func (c *Client) Leases(namespace string) Resource[coordinationv1.Lease] {
	return builtIn[coordinationv1.Lease, coordinationv1.LeaseList](c, c.coordination, "leases", namespace)
}

// Pods gives the Pods of a namespace, or of all if it is empty.
func (c *Client) Pods(namespace string) Resource[corev1.Pod] {
	return builtIn[corev1.Pod, corev1.PodList](c, c.core, "pods", namespace)
}

// Nodes gives the Nodes of the cluster.
func (c *Client) Nodes() Resource[corev1.Node] {
	return builtIn[corev1.Node, corev1.NodeList](c, c.core, "nodes", "")
}

// Namespaces gives the Namespaces of the cluster.
func (c *Client) Namespaces() Resource[corev1.Namespace] {
	return builtIn[corev1.Namespace, corev1.NamespaceList](c, c.core, "namespaces", "")
}

// Secrets gives the Secrets of a namespace, or of all if it is empty.
func (c *Client) Secrets(namespace string) Resource[corev1.Secret] {
	return builtIn[corev1.Secret, corev1.SecretList](c, c.core, "secrets", namespace)
}

// Events gives the Events of a namespace, or of all if it is empty.
func (c *Client) Events(namespace string) Resource[corev1.Event] {
	return builtIn[corev1.Event, corev1.EventList](c, c.core, "events", namespace)
}

// Claims gives the PersistentVolumeClaims of a namespace, or of all if it is empty.
func (c *Client) Claims(namespace string) Resource[corev1.PersistentVolumeClaim] {
	return builtIn[corev1.PersistentVolumeClaim, corev1.PersistentVolumeClaimList](c, c.core, "persistentvolumeclaims", namespace)
}

// Volumes gives the PersistentVolumes of the cluster.
func (c *Client) Volumes() Resource[corev1.PersistentVolume] {
	return builtIn[corev1.PersistentVolume, corev1.PersistentVolumeList](c, c.core, "persistentvolumes", "")
}

// EndpointSlices gives the EndpointSlices of a namespace, or of all if it is empty.
func (c *Client) EndpointSlices(namespace string) Resource[discoveryv1.EndpointSlice] {
	return builtIn[discoveryv1.EndpointSlice, discoveryv1.EndpointSliceList](c, c.discovery, "endpointslices", namespace)
}

// ConfigMaps gives the ConfigMaps of a namespace, or of all if it is empty.
func (c *Client) ConfigMaps(namespace string) Resource[corev1.ConfigMap] {
	return builtIn[corev1.ConfigMap, corev1.ConfigMapList](c, c.core, "configmaps", namespace)
}
