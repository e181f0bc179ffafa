package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// value is a YAML node with its aliases followed, and the key that it is under.
type value struct {
	*yaml.Node
	key string
	// line is where the value is used, which for an alias is not where it is defined.
	line int
	// budget is how many more bytes the whole file may expand to.
	budget *int
}

// fields holds the reader of each key that a mapping may have.
type fields map[string]func(value) error

// lines holds the line of each key that a mapping has.
type lines map[string]int

// last returns the line of whichever key comes last, or 0 if none is set.
func (l lines) last(keys ...string) (line int) {
	for _, key := range keys {
		line = max(line, l[key])
	}
	return line
}

func (v value) errorf(format string, args ...any) error {
	return errorAt(v.line, "%s: %s", v.key, fmt.Sprintf(format, args...))
}

// child is the only way down the tree, so the budget bounds all reading.
func (v value) child(key string, n *yaml.Node) (value, error) {
	c := value{Node: n, key: key, line: n.Line, budget: v.budget}
	if n.Kind == yaml.AliasNode {
		c.Node = n.Alias
	}
	if *v.budget -= 1 + len(c.Value); *v.budget < 0 {
		return c, errorAt(c.line, "aliases expand the file to over %d KiB; use fewer", maxSize>>10)
	}
	return c, nil
}

func (v value) wrongType(want string) error {
	switch {
	case isNull(v.Node):
		return v.errorf("has no value; give it %s, or remove it", want)
	case v.Kind == yaml.SequenceNode:
		return v.errorf("expected %s, not a list", want)
	case v.Kind == yaml.MappingNode:
		return v.errorf("expected %s, not a mapping", want)
	}
	return v.errorf("expected %s, not %.60q", want, v.Value)
}

// pairs visits a mapping, which may be left empty, and refuses a repeated key.
func (v value) pairs(visit func(key, val value) error) (lines, error) {
	at := lines{}
	if v.Kind != yaml.MappingNode && !isNull(v.Node) {
		return nil, v.wrongType(`"key: value" lines, with a space after each colon`)
	}
	for pair := range slices.Chunk(v.Content, 2) {
		key, err := v.child(v.key, pair[0])
		if err != nil {
			return nil, err
		}
		if key.Kind != yaml.ScalarNode {
			return nil, key.wrongType("a key")
		}
		if first := at[key.Value]; first != 0 {
			return nil, errorAt(key.line, "%.60q is already set on line %d; keep one of them", key.Value, first)
		}
		at[key.Value] = key.line
		val, err := v.child(key.Value, pair[1])
		if err != nil {
			return nil, err
		}
		if err := visit(key, val); err != nil {
			return nil, err
		}
	}
	return at, nil
}

// object reads a mapping with known keys.
func (v value) object(known fields) (lines, error) {
	return v.pairs(func(key, val value) error {
		if read, ok := known[key.Value]; ok {
			return read(val)
		}
		if key.Value == "apiVersion" || key.Value == "kind" {
			return errorAt(key.line, "this looks like a Kubernetes manifest; pass only the text under its key config.yaml")
		}
		return errorAt(key.line, "unknown key %.60q in %s; %s", key.Value, v.key, suggest(key.Value, slices.Sorted(maps.Keys(known))))
	})
}

// list reads a sequence, which may be left empty.
func list[T any](v value, read func(value) (T, error)) ([]T, error) {
	if v.Kind != yaml.SequenceNode && !isNull(v.Node) {
		return nil, v.wrongType(`a list, in [brackets] or with "- " before each item`)
	}
	var items []T
	for _, n := range v.Content {
		child, err := v.child(v.key, n)
		if err != nil {
			return nil, err
		}
		item, err := read(child)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// text returns a scalar as it was typed, whatever type YAML would give it.
func (v value) text(want string) (string, error) {
	if v.Kind != yaml.ScalarNode || isNull(v.Node) {
		return "", v.wrongType(want)
	}
	// Unquoted, the selector "!canary" is a tag on an empty string.
	if v.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(v.Tag, "!!") {
		return "", v.errorf("YAML reads %.60q as a tag; put the value in quotes", v.Tag)
	}
	return strings.TrimSpace(v.Value), nil
}

// into makes a field that stores what read returns.
func into[T any](target *T, read func(value) (T, error)) func(value) error {
	return func(v value) (err error) {
		*target, err = read(v)
		return err
	}
}

// listOf makes a reader of lists from a reader of items.
func listOf[T any](read func(value) (T, error)) func(value) ([]T, error) {
	return func(v value) ([]T, error) { return list(v, read) }
}
