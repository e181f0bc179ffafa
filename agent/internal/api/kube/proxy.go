package kube

import (
	"context"
	"fmt"
	"io"
)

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
