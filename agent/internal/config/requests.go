package config

import (
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Requests is how requested fences are dealt with.
type Requests struct {
	// MaxUnavailable is the disruption budget of the workers.
	MaxUnavailable Share `yaml:"maxUnavailable" is:"share"`
	// Timeout is how long an admitted request may go without a revocation.
	Timeout time.Duration `yaml:"timeout" is:"requestTimeout"`
	// AllowReboot lets a request escalate to a reboot.
	AllowReboot bool `yaml:"allowReboot" is:"bool"`
	Etcd        Etcd `yaml:"etcd"`
}

// Etcd says how a control-plane node reaches its own member of etcd.
type Etcd struct {
	// External means that no node of the cluster runs a member.
	External bool   `yaml:"external" is:"bool"`
	Endpoint string `yaml:"endpoint" is:"loopback"`
	// The files are on the host. Either all are set, or none and they are looked for.
	CAFile   string `yaml:"caFile" is:"path"`
	CertFile string `yaml:"certFile" is:"path"`
	KeyFile  string `yaml:"keyFile" is:"path"`
}

// Share is a number of nodes, or a percentage of them.
type Share struct {
	Value   int
	Percent bool
}

// Of returns the share of a total. A percentage is rounded down, but only 0% gives none.
func (s Share) Of(total int) int {
	if !s.Percent || s.Value == 0 {
		return s.Value
	}
	return max(total*s.Value/100, 1)
}

func (s Share) String() string {
	if s.Percent {
		return strconv.Itoa(s.Value) + "%"
	}
	return strconv.Itoa(s.Value)
}

// MarshalYAML gives a number of nodes as a number, and a percentage as text.
func (s Share) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: s.String()}, nil
}

// UnmarshalYAML reads a share as [Share.String] writes it.
func (s *Share) UnmarshalYAML(n *yaml.Node) error {
	digits, percent := strings.CutSuffix(n.Value, "%")
	value, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || percent && value > 100 {
		return mismatch(n, "maxUnavailable", wantShare)
	}
	*s = Share{Value: int(value), Percent: percent}
	return nil
}

func defaultRequests() Requests {
	return Requests{MaxUnavailable: Share{Value: 1}, Timeout: 10 * time.Minute, Etcd: Etcd{Endpoint: "https://127.0.0.1:2379"}}
}

func (e Etcd) check(at *yaml.Node) error {
	if (e.CAFile == "") != (e.CertFile == "") || (e.CertFile == "") != (e.KeyFile == "") {
		return errorAt(lineOf(at, "caFile", "certFile", "keyFile"), "etcd: set caFile, certFile and keyFile together, or none of them")
	}
	return nil
}
