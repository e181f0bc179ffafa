package config

import (
	"net"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/picket-dev/picket/agent/internal/core"
)

var (
	readProfile = oneOf(ProfileFast, ProfileDefault, ProfileRelaxed)
	readMode    = oneOf(core.ModeFence, core.ModeStrict, core.ModePause, core.ModeExempt)
)

func oneOf[T ~string](choices ...T) func(value) (T, error) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return func(v value) (T, error) {
		s, err := v.text("one of " + strings.Join(names, ", "))
		if err != nil {
			return "", err
		}
		for _, choice := range choices {
			if strings.EqualFold(s, string(choice)) {
				return choice, nil
			}
		}
		return "", v.errorf("unknown value %.60q; %s", s, suggest(s, names))
	}
}

func readBool(v value) (bool, error) {
	const want = "true or false"
	s, err := v.text(want)
	if err != nil {
		return false, err
	}
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, v.wrongType(want)
}

func durationIn(least, most time.Duration) func(value) (time.Duration, error) {
	const want = "a duration such as 500ms, 1.5s or 2m"
	return func(v value) (time.Duration, error) {
		s, err := v.text(want)
		if err != nil {
			return 0, err
		}
		if _, err := time.ParseDuration(s + "s"); err == nil && strings.Trim(s, "0123456789.") == "" {
			return 0, v.errorf("%s has no unit; write %[1]ss or %[1]sms", s)
		}
		// A space may precede the unit, but "1 5s" is not fifteen seconds.
		if number, unit, ok := strings.Cut(s, " "); ok && strings.TrimFunc(unit, unicode.IsLetter) == "" {
			s = number + unit
		}
		d, err := time.ParseDuration(strings.ToLower(s))
		if err != nil {
			return 0, v.wrongType(want)
		}
		if d < least || d > most {
			return 0, v.errorf("%v is out of range; use %v to %v", d, least, most)
		}
		return d, nil
	}
}

func readPort(v value) (uint16, error) {
	const want = "a port from 1 to 65535"
	s, err := v.text(want)
	if err != nil {
		return 0, err
	}
	port, ok := parsePort(s)
	if !ok {
		return 0, v.wrongType(want)
	}
	return port, nil
}

func parsePort(s string) (uint16, bool) {
	port, err := strconv.ParseUint(s, 10, 16)
	return uint16(port), err == nil && port != 0
}

// readPath reads an absolute path, or nothing.
func readPath(v value) (string, error) {
	const want = "an absolute path"
	if isNull(v.Node) {
		return "", nil
	}
	s, err := v.text(want)
	if err != nil {
		return "", err
	}
	// crictl and the kubelet write a socket's path as a URL.
	s = strings.TrimPrefix(s, "unix://")
	if s != "" && !path.IsAbs(s) || strings.ContainsFunc(s, unicode.IsControl) {
		return "", v.wrongType(want)
	}
	return s, nil
}

func readServer(v value) (string, error) {
	const want = `host:port, such as 10.0.0.1:6443 or "[fd00::1]:6443"`
	s, err := v.text(want)
	if err != nil {
		return "", err
	}
	// A kubeconfig writes the same address as a URL.
	s = strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(s), "https://"), "/")
	host, port, err := net.SplitHostPort(s)
	if _, ok := parsePort(port); err != nil || !ok {
		return "", v.wrongType(want)
	}
	ip, err := netip.ParseAddr(host)
	if ip.Zone() != "" || err != nil && len(validation.IsDNS1123Subdomain(strings.TrimSuffix(host, "."))) > 0 {
		return "", v.wrongType(want)
	}
	return net.JoinHostPort(host, port), nil
}
