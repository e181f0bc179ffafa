package lab

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/picket-dev/picket/deploy/image"
)

// WorkloadImage holds the program that writers and clients run. Every node has it.
const WorkloadImage = "picket.dev/lab/workload:1"

const sandboxImage = "picket.dev/lab/sandbox:1"

// Image describes an image of one static program.
type Image = image.Spec

func (s *site) writeImages() ([]string, error) {
	var files []string
	for tag, entrypoint := range map[string][]string{WorkloadImage: {"/workload"}, sandboxImage: {"/workload", "pause"}} {
		file, err := writeImage(Image{Tag: tag, Binary: s.program("workload"), Entrypoint: entrypoint})
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func writeImage(img Image) (string, error) {
	file := fmt.Sprintf("%s/images/%d.tar", stateDir, time.Now().UnixNano())
	return file, img.Write(file)
}

// LoadPicket loads picket's image, made from a static binary, under the manifest's tag.
func (c *Cluster) LoadPicket(ctx context.Context, binary string) error {
	return c.LoadImage(ctx, image.Picket(binary))
}

// LoadImage gives an image to every node, also to those that boot later.
func (c *Cluster) LoadImage(ctx context.Context, img Image) error {
	file, err := writeImage(img)
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.images = append(c.images, file)
	c.mu.Unlock()
	return each(c.Nodes(), func(n *Node) error {
		if !n.On() {
			return nil
		}
		return n.importImages(ctx)
	})
}

func (n *Node) importImages(ctx context.Context) error {
	if err := Until(ctx, "containerd's socket", func() error {
		if err := n.checkRunning(Containerd); err != nil {
			return err
		}
		_, err := n.Run(ctx, "test", "-S", "/run/containerd/containerd.sock")
		return err
	}); err != nil {
		return err
	}
	c := n.cluster
	c.mu.Lock()
	files := slices.Clone(c.images)
	c.mu.Unlock()
	for _, file := range files {
		if _, ok := n.loaded.Load(file); ok {
			continue
		}
		if _, err := n.Run(ctx, "ctr", "--namespace=k8s.io", "images", "import", file); err != nil {
			return err
		}
		n.loaded.Store(file, nil)
	}
	return nil
}
