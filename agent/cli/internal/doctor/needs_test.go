package doctor

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/picket-dev/picket/agent/cli/internal/suggest"
	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
)

// shipped is an object of the manifest, with the fields of roles and bindings.
type shipped struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Rules    []struct{ APIGroups, Resources, ResourceNames, Verbs []string }
	RoleRef  struct{ Kind, Name string }
	Subjects []struct{ Name string }
}

func manifest(t *testing.T) (objects []shipped) {
	file, err := os.Open("../../../../deploy/picket.yaml")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		var object shipped
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects
		} else if err != nil {
			t.Fatal(err)
		}
		objects = append(objects, object)
	}
}

// grants spells out what a role allows.
func (role shipped) grants() (all []access) {
	for _, rule := range role.Rules {
		names := rule.ResourceNames
		if len(names) == 0 {
			names = []string{""}
		}
		for _, path := range rule.Resources {
			resource, subresource, _ := strings.Cut(path, "/")
			for _, name := range names {
				for _, verb := range rule.Verbs {
					all = append(all, access{verb, rule.APIGroups[0], resource, subresource, role.Metadata.Namespace, name})
				}
			}
		}
	}
	return all
}

func TestTheRightsAreThoseOfTheManifest(t *testing.T) {
	objects := manifest(t)
	var granted []need
	for _, binding := range objects {
		for _, role := range objects {
			if role.Kind != binding.RoleRef.Kind || role.Metadata.Name != binding.RoleRef.Name || role.Metadata.Namespace != binding.Metadata.Namespace {
				continue
			}
			for _, subject := range binding.Subjects {
				for _, a := range role.grants() {
					granted = append(granted, need{subject.Name, a})
				}
			}
		}
	}
	checked := needs(suggest.DefaultNamespace, gossipkey.SecretName, true)
	for _, n := range checked {
		if !slices.Contains(granted, n) {
			t.Errorf("rights.go demands that %s may %s, which the manifest does not grant", n.account, n.access)
		}
	}
	for _, n := range granted {
		if !slices.Contains(checked, n) {
			t.Errorf("the manifest lets %s %s, which rights.go does not list", n.account, n.access)
		}
	}
}

func TestTheObjectsAreThoseOfTheManifest(t *testing.T) {
	objects := manifest(t)
	for _, want := range [][2]string{
		{"ConfigMap", "picket"}, {"ConfigMap", ledgerName}, {"Secret", gossipkey.SecretName}, {"Deployment", "picket-controller"},
		{policyKinds[0].Name, policyName}, {policyKinds[1].Name, policyName},
	} {
		if !slices.ContainsFunc(objects, func(o shipped) bool { return o.Kind == want[0] && o.Metadata.Name == want[1] }) {
			t.Errorf("the manifest has no %s %s", want[0], want[1])
		}
	}
}
