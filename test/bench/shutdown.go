package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/lab"
)

const (
	endToWrite  = "the last pod's end to the new pod's first write"
	forcedStart = "a forced delete to the new pod's first write"
)

// shutdownUnits let the lab's systemd begin a shutdown, which stops the kubelet and then lasts.
var shutdownUnits = map[string]string{
	"shutdown.target": "[Unit]\nDefaultDependencies=no\n",
	"pods.service":    "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\nExecStop=/bin/sleep 60\n",
}

func measureShutdown(r *run) error {
	return r.withCluster(lab.Config{Nodes: 4}, func(r *run, c *lab.Cluster) error {
		f, err := newRelay(r, c, c.Nodes()[0], c.Nodes()[1:])
		if err != nil {
			return err
		}
		f.noClients = true
		if _, err := f.install("default"); err != nil {
			return err
		}
		r.atMost(endToWrite, 2)
		r.compare(endToWrite, forcedStart)
		for i := range sized(r, 10, 2) {
			if err := f.shutDownNewNode(fmt.Sprint("leaver-", i)); err != nil {
				return err
			}
			restart, err := f.forceDelete(r.ctx)
			if err != nil {
				return err
			}
			r.addTime(forcedStart, seconds, restart)
		}
		return nil
	})
}

// shutDownNewNode takes a machine of its own each time, which is quicker than to wait for a readmission.
func (f *relay) shutDownNewNode(name string) (err error) {
	n, err := f.AddNode(f.ctx, lab.NodeSpec{Systemd: true})
	if err != nil {
		return err
	}
	defer func() {
		if err == nil {
			err = f.RemoveNode(f.ctx, n)
		}
	}()
	writer, err := f.ns.StartWriter(f.ctx, lab.Writer{Name: name, Kind: lab.StatefulSet, On: n, Mutate: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, "-linger=2s")
	}})
	if err != nil {
		return err
	}
	if _, err := awaitArmed(f.ctx, f.Cluster, n, len(f.agents()), anyTiming); err != nil {
		return err
	}
	for unit, text := range shutdownUnits {
		if err := os.WriteFile(n.Path("/etc/systemd/system/"+unit), []byte(text), 0o644); err != nil {
			return err
		}
	}
	if _, err := n.Run(f.ctx, "sh", "-ec", "systemctl daemon-reload; systemctl start pods; systemctl start --no-block shutdown.target"); err != nil {
		return err
	}
	agent, err := picketPID(n, "agent")
	if err != nil {
		return err
	}
	// The lab's containers are no scopes, to which systemd would now send this.
	for _, p := range n.Processes() {
		if p.PID == agent || slices.Contains(p.Args, "-linger=2s") || slices.Contains(p.Args, "pause") {
			err = errors.Join(err, n.Signal(p.PID, syscall.SIGTERM))
		}
	}
	if _, awaitErr := writer.AwaitReplacement(f.ctx); err != nil || awaitErr != nil {
		return errors.Join(err, awaitErr)
	}
	log, err := writer.Log()
	if err != nil {
		return err
	}
	handover, err := log.Ordered(writer.First)
	if err != nil {
		return err
	}
	took := handover.FirstNew.Time.Sub(handover.LastOld.Time)
	f.addTime(endToWrite, seconds, took)
	f.logf("%s: %s", n.Name, took.Round(time.Millisecond))
	_, err = f.Kubectl(f.ctx, "delete", "--wait=false", "-n", f.ns.Name, "statefulset", name)
	return err
}
