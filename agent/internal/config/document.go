package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// maxSize bounds a file, and also what its aliases expand to.
const maxSize = 256 << 10

// document returns the root of the file's one YAML document, or nil when the
// file holds nothing but comments and separators.
func document(data []byte) (*yaml.Node, error) {
	if len(data) > maxSize {
		return nil, errorAt(1, "the file is over %d KiB; is it picket's config?", maxSize>>10)
	}
	text, err := plainText(data)
	if err != nil {
		return nil, err
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(text, err)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			return nil, errorAt(doc.Line, `a second document starts here; remove the "---" and keep all settings in one`)
		default:
			root = doc.Content[0]
		}
	}
}

// plainText returns the file as UTF-8 with LF line ends. It also finds the
// characters that the YAML parser would refuse without naming a line.
func plainText(data []byte) (string, error) {
	text := string(data)
	if order := utf16Order(data); order != nil {
		if len(data)%2 != 0 {
			return "", errorAt(1, "the file looks like UTF-16 but ends in half a character; save it as UTF-8")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimLeft(text, "\ufeff"))
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) {
			return "", errorAt(i+1, "this line is not valid UTF-8; save the file as UTF-8")
		}
		beforeComment, _, _ := strings.Cut(line, "#")
		for at, r := range line {
			if forbidden(r) || at < len(beforeComment) && passesForSpace(r) {
				return "", errorAt(i+1, "this line holds the invisible character %U; remove it, or type a plain space", r)
			}
		}
	}
	return text, nil
}

// forbidden includes the separators that the parser would count as line ends.
func forbidden(r rune) bool {
	return unicode.IsControl(r) && r != '\t' || strings.ContainsRune("\u2028\u2029\ufeff\ufffe\uffff", r)
}

// passesForSpace finds what comes with text pasted from a web page.
func passesForSpace(r rune) bool { return r != ' ' && unicode.In(r, unicode.Zs, unicode.Cf) }

// utf16Order recognises UTF-16 by its mark, or by a first character in ASCII.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}

var (
	parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	gluedValue   = regexp.MustCompile(`^ *[A-Za-z]+[:=]\S`)
	tabIndent    = regexp.MustCompile(`^[ -]*\t`)
)

// syntaxError names the line at fault. The parser's own number is often that of
// the enclosing block, or missing, so this looks for the shortest run of lines
// that fails in the same way.
func syntaxError(text string, err error) error {
	all := strings.SplitAfter(text, "\n")
	low, high := 1, len(all)
	for low < high {
		mid := (low + high) / 2
		if partial := firstError(strings.Join(all[:mid], "")); partial.Error() == err.Error() {
			high = mid
		} else {
			low = mid + 1
		}
	}
	if tabIndent.MatchString(all[low-1]) {
		return errorAt(low, "this line is indented with a tab, which YAML forbids; use spaces")
	}
	// "key:value" is valid text to YAML, which then fails at a later key.
	if i := slices.IndexFunc(all[:low], gluedValue.MatchString); i >= 0 {
		return errorAt(i+1, `write this line as "key: value", with a colon and a space`)
	}
	return errorAt(low, "not valid YAML: %s; check the indentation, quotes and colons up to this line",
		parserPrefix.ReplaceAllString(err.Error(), ""))
}

// firstError returns io.EOF for valid YAML.
func firstError(text string) error {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		if err := decoder.Decode(new(yaml.Node)); err != nil {
			return err
		}
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
