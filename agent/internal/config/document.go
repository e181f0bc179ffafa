package config

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize bounds a file, and also what its aliases expand to.
const maxSize = 256 << 10

// document returns the root of the file's one YAML document. A file that holds
// nothing but comments and separators gives an empty mapping.
func document(data []byte) (*yaml.Node, error) {
	if len(data) > maxSize {
		return nil, errorAt(1, "the file is over %d KiB; is it picket's config?", maxSize>>10)
	}
	text, err := plainText(data)
	if err != nil {
		return nil, err
	}
	docs, err := documents(text)
	switch {
	case err != nil:
		return nil, syntaxError(text, err)
	case len(docs) == 0:
		return &yaml.Node{Kind: yaml.MappingNode}, nil
	case len(docs) > 1:
		return nil, errorAt(docs[1].Line, `a second document starts here; remove the "---" and keep all settings in one`)
	}
	return docs[0].Content[0], nil
}

// documents returns the documents that are not empty.
func documents(text string) (docs []yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return docs, nil
		case err != nil:
			return nil, err
		case len(doc.Content) > 0 && !isNull(doc.Content[0]):
			docs = append(docs, doc)
		}
	}
}

// plainText returns the file as UTF-8 with LF line ends. It refuses the characters
// that the YAML library would misread, or would refuse without naming a line.
func plainText(data []byte) (string, error) {
	text, _, err := transform.String(encoding.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return "", errorAt(1, "%v; save the file as UTF-8", err)
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		beforeComment, _, _ := strings.Cut(line, "#")
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) || strings.ContainsRune(beforeComment, utf8.RuneError) {
			return "", errorAt(i+1, "this line is not valid UTF-8, or UTF-16 with a byte-order mark; save the file as UTF-8")
		}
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
	line := sort.Search(len(all), func(n int) bool {
		_, partial := documents(strings.Join(all[:n], ""))
		return partial != nil && partial.Error() == err.Error()
	})
	if tabIndent.MatchString(all[line-1]) {
		return errorAt(line, "this line is indented with a tab, which YAML forbids; use spaces")
	}
	// "key:value" is valid text to YAML, which then fails at a later key.
	if i := slices.IndexFunc(all[:line], gluedValue.MatchString); i >= 0 {
		return errorAt(i+1, `write this line as "key: value", with a colon and a space`)
	}
	return errorAt(line, "not valid YAML: %s; check the indentation, quotes and colons up to this line",
		parserPrefix.ReplaceAllString(err.Error(), ""))
}
