package config

import (
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// readRule refuses a condition that is present but empty. Read as "everything",
// a template's missing value could exempt or kill every pod.
func readRule(v value) (Rule, error) {
	var r Rule
	at, err := v.object(fields{
		"namespaces": into(&r.Namespaces, listOf(readNamespace)),
		"selector":   into(&r.Selector, readSelector),
		"mode":       into(&r.Mode, readMode),
	})
	switch {
	case err != nil:
		return r, err
	case at["namespaces"] != 0 && len(r.Namespaces) == 0:
		return r, errorAt(at["namespaces"], "namespaces: the list is empty; name one, or remove the key to match all")
	case r.Namespaces == nil && r.Selector == nil:
		return r, v.errorf("this rule would match every pod; give it namespaces or a selector, or use defaultMode")
	case r.Mode == "":
		return r, v.errorf("this rule has no mode; add one of fence, strict, pause, exempt")
	}
	return r, nil
}

func readNamespace(v value) (string, error) {
	const want = "a namespace's exact name"
	s, err := v.text(want)
	if err != nil {
		return "", err
	}
	if s = strings.ToLower(s); len(validation.IsDNS1123Label(s)) > 0 {
		return "", v.wrongType(want)
	}
	return s, nil
}

// readSelector takes a selector as kubectl or as a manifest writes it.
func readSelector(v value) (labels.Selector, error) {
	const want = `a label selector such as "app=db,tier!=cache"`
	var s string
	var err error
	if v.Kind == yaml.MappingNode {
		s, err = manifestSelector(v)
	} else {
		s, err = v.text(want)
	}
	if err != nil {
		return nil, err
	}
	selector, err := labels.Parse(s)
	if err != nil {
		return nil, v.errorf("%.300v; expected %s", err, want)
	}
	if selector.Empty() {
		return nil, v.errorf("it is empty; give it a condition, or remove the key to match all")
	}
	return selector, nil
}

// manifestSelector returns matchLabels and matchExpressions in kubectl's syntax.
func manifestSelector(v value) (string, error) {
	spec := metav1.LabelSelector{MatchLabels: map[string]string{}}
	_, err := v.object(fields{
		"matchExpressions": into(&spec.MatchExpressions, listOf(readExpression)),
		"matchLabels": func(v value) error {
			_, err := v.pairs(func(key, val value) (err error) {
				spec.MatchLabels[key.Value], err = readLabel(val)
				return err
			})
			return err
		},
	})
	if err != nil {
		return "", err
	}
	selector, err := metav1.LabelSelectorAsSelector(&spec)
	if err != nil {
		return "", v.errorf("%.300v", err)
	}
	return selector.String(), nil
}

func readExpression(v value) (e metav1.LabelSelectorRequirement, err error) {
	_, err = v.object(fields{
		"key":    into(&e.Key, readLabel),
		"values": into(&e.Values, listOf(readLabel)),
		"operator": into(&e.Operator, oneOf(metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn,
			metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist)),
	})
	return e, err
}

func readLabel(v value) (string, error) { return v.text("a label's key or value") }
