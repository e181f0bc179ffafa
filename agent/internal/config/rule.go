package config

import (
	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/picket-dev/picket/agent/internal/core"
)

// ruleSection is a [Rule] as the file has it.
type ruleSection struct {
	Mode       core.Mode `yaml:"mode" is:"mode"`
	Namespaces []string  `yaml:"namespaces,flow,omitempty" is:"namespace"`
	Selector   selector  `yaml:"selector,omitempty" is:"selector"`
}

// rulesOf refuses a condition that is present but empty. Read as "everything",
// a template's missing value could exempt or kill every pod.
func rulesOf(list *yaml.Node, sections []ruleSection) (rules []Rule, _ error) {
	for i, r := range sections {
		switch at := list.Content[i]; {
		case lineOf(at, "namespaces") != 0 && len(r.Namespaces) == 0:
			return nil, errorAt(lineOf(at, "namespaces"), "namespaces: the list is empty; name one, or remove the key to match all")
		case len(r.Namespaces) == 0 && r.Selector.Selector == nil:
			return nil, errorAt(at.Line, "rules: this rule would match every pod; give it namespaces or a selector, or use defaultMode")
		case r.Mode == "":
			return nil, errorAt(at.Line, "rules: this rule has no mode; add %s", scalars["mode"].want)
		}
		rules = append(rules, Rule{r.Namespaces, r.Selector.Selector, r.Mode})
	}
	return rules, nil
}

// selector is read as kubectl or as a manifest writes it, and printed as kubectl does.
type selector struct{ labels.Selector }

type manifestSelector struct {
	MatchLabels      map[string]string `yaml:"matchLabels" is:"label"`
	MatchExpressions []struct {
		Key      string                       `yaml:"key" is:"label"`
		Operator metav1.LabelSelectorOperator `yaml:"operator" is:"operator"`
		Values   []string                     `yaml:"values" is:"label"`
	} `yaml:"matchExpressions"`
}

func (s selector) MarshalYAML() (any, error) { return s.String(), nil }

func (s *selector) UnmarshalYAML(n *yaml.Node) (err error) {
	text := n.Value
	if n.Kind == yaml.MappingNode {
		var m manifestSelector
		if err := n.Decode(&m); err != nil {
			return err
		}
		spec := metav1.LabelSelector{MatchLabels: m.MatchLabels}
		for _, e := range m.MatchExpressions {
			spec.MatchExpressions = append(spec.MatchExpressions, metav1.LabelSelectorRequirement(e))
		}
		converted, err := metav1.LabelSelectorAsSelector(&spec)
		if err != nil {
			return errorAt(n.Line, "selector: %.300v", err)
		}
		text = converted.String()
	}
	if s.Selector, err = labels.Parse(text); err != nil {
		return errorAt(n.Line, "selector: %.300v; expected %s", err, wantSelector)
	}
	if s.Empty() {
		return errorAt(n.Line, "selector: it is empty; give it a condition, or remove the key to match all")
	}
	return nil
}
