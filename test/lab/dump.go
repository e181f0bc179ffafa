package lab

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Dump copies what explains a failure into a new folder that outlasts the lab,
// and returns its path: each host's component and pod logs and /run/picket/*.log,
// the witness, and the cluster's main objects if the API answers.
func (c *Cluster) Dump(label string) (string, error) {
	dir, err := os.MkdirTemp("", "picket-lab-"+strings.ReplaceAll(label, "/", "-")+"-")
	if err != nil {
		return "", err
	}
	errs := []error{
		copyLogs(WitnessDir, filepath.Join(dir, "witness")),
		copyLogs(diskOf(benchName)+"/var/log", filepath.Join(dir, benchName)),
	}
	for _, n := range c.Hosts() {
		if n.Guest && n.On() {
			errs = append(errs, n.saveGuestLogs())
		}
		errs = append(errs,
			copyLogs(diskOf(n.Name)+"/var/log", filepath.Join(dir, n.Name)),
			copyLogs(n.Path("/run/picket"), filepath.Join(dir, n.Name, "run-picket")))
	}
	if c.Client != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		for file, args := range map[string]string{
			"overview.txt": "get nodes,pods,endpointslices -A -o wide",
			"events.txt":   "events -A",
			"objects.yaml": "get nodes,pods,leases -A -o yaml",
		} {
			out, err := c.Kubectl(ctx, strings.Fields(args)...)
			if err != nil {
				out += err.Error()
			}
			errs = append(errs, os.WriteFile(filepath.Join(dir, file), []byte(out), 0o644))
		}
	}
	return dir, errors.Join(errs...)
}

// copyLogs copies the regular *.log files below from. Any may vanish meanwhile.
func copyLogs(from, to string) error {
	return filepath.WalkDir(from, func(path string, d fs.DirEntry, err error) error {
		var data []byte
		if err == nil {
			if !d.Type().IsRegular() || filepath.Ext(path) != ".log" {
				return nil
			}
			data, err = os.ReadFile(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		target := filepath.Join(to, strings.TrimPrefix(path, from))
		return errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, data, 0o644))
	})
}
