package kube

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// Leases gives the Leases of a namespace, or of all if it is empty.
func (c *Client) Leases(namespace string) Resource[coordinationv1.Lease] {
	return Resource[coordinationv1.Lease]{c, c.coordination, c.params, "leases", namespace, func() (list, *[]coordinationv1.Lease) {
		l := new(coordinationv1.LeaseList)
		return l, &l.Items
	}}
}

// Pods gives the Pods of a namespace, or of all if it is empty.
func (c *Client) Pods(namespace string) Resource[corev1.Pod] {
	return Resource[corev1.Pod]{c, c.core, c.params, "pods", namespace, func() (list, *[]corev1.Pod) {
		l := new(corev1.PodList)
		return l, &l.Items
	}}
}

// Nodes gives the Nodes of the cluster.
func (c *Client) Nodes() Resource[corev1.Node] {
	return Resource[corev1.Node]{c, c.core, c.params, "nodes", "", func() (list, *[]corev1.Node) {
		l := new(corev1.NodeList)
		return l, &l.Items
	}}
}

// Namespaces gives the Namespaces of the cluster.
func (c *Client) Namespaces() Resource[corev1.Namespace] {
	return Resource[corev1.Namespace]{c, c.core, c.params, "namespaces", "", func() (list, *[]corev1.Namespace) {
		l := new(corev1.NamespaceList)
		return l, &l.Items
	}}
}

// Secrets gives the Secrets of a namespace, or of all if it is empty.
func (c *Client) Secrets(namespace string) Resource[corev1.Secret] {
	return Resource[corev1.Secret]{c, c.core, c.params, "secrets", namespace, func() (list, *[]corev1.Secret) {
		l := new(corev1.SecretList)
		return l, &l.Items
	}}
}

// Events gives the Events of a namespace, or of all if it is empty.
func (c *Client) Events(namespace string) Resource[corev1.Event] {
	return Resource[corev1.Event]{c, c.core, c.params, "events", namespace, func() (list, *[]corev1.Event) {
		l := new(corev1.EventList)
		return l, &l.Items
	}}
}

// Claims gives the PersistentVolumeClaims of a namespace, or of all if it is empty.
func (c *Client) Claims(namespace string) Resource[corev1.PersistentVolumeClaim] {
	return Resource[corev1.PersistentVolumeClaim]{c, c.core, c.params, "persistentvolumeclaims", namespace, func() (list, *[]corev1.PersistentVolumeClaim) {
		l := new(corev1.PersistentVolumeClaimList)
		return l, &l.Items
	}}
}

// Volumes gives the PersistentVolumes of the cluster.
func (c *Client) Volumes() Resource[corev1.PersistentVolume] {
	return Resource[corev1.PersistentVolume]{c, c.core, c.params, "persistentvolumes", "", func() (list, *[]corev1.PersistentVolume) {
		l := new(corev1.PersistentVolumeList)
		return l, &l.Items
	}}
}

// EndpointSlices gives the EndpointSlices of a namespace, or of all if it is empty.
func (c *Client) EndpointSlices(namespace string) Resource[discoveryv1.EndpointSlice] {
	return Resource[discoveryv1.EndpointSlice]{c, c.discovery, c.params, "endpointslices", namespace, func() (list, *[]discoveryv1.EndpointSlice) {
		l := new(discoveryv1.EndpointSliceList)
		return l, &l.Items
	}}
}

// ConfigMaps gives the ConfigMaps of a namespace, or of all if it is empty.
func (c *Client) ConfigMaps(namespace string) Resource[corev1.ConfigMap] {
	return Resource[corev1.ConfigMap]{c, c.core, c.params, "configmaps", namespace, func() (list, *[]corev1.ConfigMap) {
		l := new(corev1.ConfigMapList)
		return l, &l.Items
	}}
}
