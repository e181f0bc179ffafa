package transport

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
)

var nvmeController = regexp.MustCompile(`^nvme\d+$`)

// nvmeControllers lists the ways to a disk. With the kernel's own multipath the disk lies
// in the folder of its subsystem, and otherwise in that of its one controller.
func (h host) nvmeControllers(disk string) (dirs []string) {
	parent := path.Dir(disk)
	if nvmeController.MatchString(path.Base(parent)) {
		return []string{parent}
	}
	for _, name := range h.list(parent, "*") {
		if nvmeController.MatchString(name) {
			dirs = append(dirs, path.Join(parent, name))
		}
	}
	return dirs
}

func (t *Tracer) nvme(dir string) (found Transport, err error) {
	for _, controller := range t.host.nvmeControllers(dir) {
		switch kind := t.host.read(controller, "transport"); kind {
		case "pcie", "fc":
			found.Direct = true
		case "tcp":
			address := options{}
			for field := range strings.SplitSeq(t.host.read(controller, "address"), ",") {
				key, value, _ := strings.Cut(field, "=")
				address[key] = value
			}
			lane, failure := laneTo(address["traddr"], address["trsvcid"])
			found.Lanes, err = append(found.Lanes, lane), errors.Join(err, failure)
			found.Queues = []Queue{{Kind: NVMe, Object: t.host.object(dir), Group: path.Dir(dir)}}
		default:
			err = fmt.Errorf("NVMe over %s bypasses the packet filter", kind)
		}
	}
	switch {
	case err != nil:
	case found.Direct && found.Sealable():
		err = errors.New("only some of its NVMe paths can be sealed")
	case !found.Direct && !found.Sealable():
		err = fmt.Errorf("its NVMe controller %w", ErrUnseen)
	}
	return found, err
}

// failNVMe deletes every controller of the subsystem. The disk goes with the last.
func (h host) failNVMe(q Queue) error {
	if !h.exists(q.Object) {
		return nil
	}
	return h.awaitRemoval(q.Object, func() error {
		var errs []error
		for _, controller := range h.nvmeControllers(q.Object.Path) {
			errs = append(errs, h.write("1", controller, "delete_controller"))
		}
		return errors.Join(errs...)
	})
}
