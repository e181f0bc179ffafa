// Command manifest writes the files in deploy that are made from others: the chart's version,
// its copy of the alerts, and the manifest. It runs at the top of the source tree.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"

	"github.com/picket-dev/picket/deploy"
)

const (
	chart  = "deploy/chart"
	header = "# picket: kubectl apply -f deploy/picket.yaml\n# Rendered from deploy/chart by `make manifest`.\n"
)

var versionLines = regexp.MustCompile(`(?m)^(version|appVersion): .*$`)

func main() {
	helm := flag.String("helm", "helm", "the Helm that renders the chart")
	flag.Parse()
	if err := run(*helm); err != nil {
		fmt.Fprintln(os.Stderr, "manifest:", err)
		os.Exit(1)
	}
}

func run(helm string) error {
	metadata, err := os.ReadFile(chart + "/Chart.yaml")
	if err != nil {
		return err
	}
	if err := os.WriteFile(chart+"/Chart.yaml", versionLines.ReplaceAll(metadata, []byte("$1: "+deploy.Version)), 0o644); err != nil {
		return err
	}
	// A chart reads no file outside its folder.
	alerts, err := os.ReadFile("deploy/alerts.yaml")
	if err != nil {
		return err
	}
	if err := os.WriteFile(chart+"/files/alerts.yaml", alerts, 0o644); err != nil {
		return err
	}
	cmd := exec.Command(helm, "template", "picket", chart, "--namespace", "picket-system", "--include-crds")
	cmd.Stderr = os.Stderr
	rendered, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("helm template: %w", err)
	}
	return os.WriteFile("deploy/picket.yaml", append([]byte(header), rendered...), 0o644)
}
