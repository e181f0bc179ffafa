package upstream

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/picket-dev/picket/agent/internal/addon/link/kueue"
)

func says(err error, want string) bool {
	return (err == nil) == (want == "") && strings.Contains(fmt.Sprint(err), want)
}

func TestTimingsMustFitKueuesOwn(t *testing.T) {
	l := newServer(t, "{multiKueue: {}}").config
	for settings, want := range map[string]string{
		"":                                       "",
		"multiKueue: {workerLostTimeout: 71s}":   "",
		"multiKueue: {workerLostTimeout: 1m10s}": "does not fit",
		"multiKueue: {origin: other}":            "make them the same",
		"multiKueue: [":                          "yaml",
	} {
		if err := fits(l, settings); !says(err, want) {
			t.Errorf("%q: got %v, want %q", settings, err, want)
		}
	}
}

func TestAKubeconfigFromASecretMustBeSelfContained(t *testing.T) {
	const kubeconfig = `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
	  "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"%s}}], "users": [{"name": "u", "user": {%s}}]}`
	for _, c := range []struct{ cluster, user, want string }{
		{"", `"token": "t"`, ""},
		{"", `"tokenFile": "token"`, "a program or a file"},
		{"", `"exec": {"command": "plugin"}`, "a program or a file"},
		{`, "certificate-authority": "ca"`, "", "certificate-authority-data"},
	} {
		if _, err := selfContained(fmt.Appendf(nil, kubeconfig, c.cluster, c.user)); !says(err, c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestWhichCopiesAreStale(t *testing.T) {
	const (
		evicted = `{"schedulingStats": {"evictions": [{"count": 1}]}}`
		failed  = `{"conditions": [{"type": "Finished", "status": "True", "reason": "Failed"}]}`
		// An original is being evicted, and then has quota again.
		evicting = `{"conditions": [{"type": "Evicted", "status": "True", "reason": "AdmissionCheck"}]}`
		requeued = `{"conditions": [{"type": "Evicted", "status": "False", "reason": "QuotaReserved"}]}`
		// A copy is stopped on the manager's word, or by its own worker.
		deactivated = `{"conditions": [{"type": "Evicted", "status": "True", "reason": "DeactivatedDueToEvictedOnManagerCluster"}]}`
		preempted   = `{"conditions": [{"type": "Evicted", "status": "True", "reason": "Preempted"}]}`
	)
	with := func(status string) (w *kueue.Workload) {
		if status != "" {
			must(t, json.Unmarshal([]byte(`{"status": `+status+`}`), &w))
		}
		return w
	}
	for _, c := range []struct {
		copied, original string
		want             bool
	}{
		{"{}", `{"clusterName": "east"}`, false},
		{failed, `{"clusterName": "east"}`, false},
		{"{}", "{}", false},
		{failed, "{}", false},
		{"{}", evicted, false},
		{failed, evicted, true},
		{deactivated, evicting, false},
		{deactivated, requeued, true},
		{deactivated, `{"clusterName": "east"}`, false},
		{preempted, requeued, false},
		{"{}", requeued, false},
		{"{}", `{"clusterName": "west"}`, true},
		{"{}", "", true},
	} {
		if why := stale("east", with(c.copied), with(c.original)); (why != "") != c.want {
			t.Errorf("%+v: got %q", c, why)
		}
	}
}
