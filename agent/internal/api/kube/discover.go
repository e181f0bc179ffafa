package kube

import (
	"context"
	"net/netip"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Run keeps the list of apiservers current until ctx ends. It needs list and watch on the
// EndpointSlice default/kubernetes. Without Options.Direct it only waits.
func (c *Client) Run(ctx context.Context) {
	if !c.direct {
		<-ctx.Done()
		return
	}
	update := func(s *discoveryv1.EndpointSlice) { c.pool.discovered(addresses(s)) }
	c.EndpointSlices(metav1.NamespaceDefault).Mirror(ctx, metav1.ListOptions{FieldSelector: "metadata.name=kubernetes"}, Handler[discoveryv1.EndpointSlice]{
		Update: update, Replace: Each(update),
	})
}

// Servers returns the sorted addresses that are worth passing as Options.Servers to the next run.
func (c *Client) Servers() []string { return c.pool.addresses() }

func addresses(s *discoveryv1.EndpointSlice) []string {
	var out []string
	for _, p := range s.Ports {
		isAPI := len(s.Ports) == 1 || p.Name != nil && *p.Name == "https"
		if p.Port == nil || !isAPI {
			continue
		}
		for _, e := range s.Endpoints {
			for _, a := range e.Addresses {
				if ip, err := netip.ParseAddr(a); err == nil {
					out = append(out, netip.AddrPortFrom(ip, uint16(*p.Port)).String())
				}
			}
		}
	}
	return out
}
