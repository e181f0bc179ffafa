// Package table writes tables and sentences for a terminal. Text that came from
// pods, nodes or Leases stays text: it cannot move the cursor, change a colour,
// or start a line or a column of its own.
package table

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

const gap = 3

// Page collects a command's output. The zero value is an empty page.
type Page struct {
	// text has a tab between the cells of a row, and nowhere else.
	text  bytes.Buffer
	blank bool
}

// Line adds one line, and ends the table above it.
func (p *Page) Line(format string, args ...any) {
	p.write(Plain(fmt.Sprintf(format, args...)))
}

// Row adds a row. Rows that follow each other are aligned, and must have the same
// number of cells. An empty cell shows as "-".
func (p *Page) Row(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = cmp.Or(Plain(cell), "-")
	}
	p.write(strings.Join(row, "\t"))
}

// Break ends a paragraph or a table. It becomes one empty line, and only between two others.
func (p *Page) Break() {
	p.blank = p.text.Len() > 0
}

// Print writes the page in one piece.
func (p *Page) Print(w io.Writer) error {
	var aligned bytes.Buffer
	columns := tabwriter.NewWriter(&aligned, 0, 0, gap, ' ', 0)
	// Neither call can fail, since they write to a buffer.
	_, _ = columns.Write(p.text.Bytes())
	_ = columns.Flush()
	_, err := w.Write(aligned.Bytes())
	return err
}

func (p *Page) write(line string) {
	if p.blank {
		p.text.WriteByte('\n')
	}
	p.text.WriteString(strings.TrimRight(line, " ") + "\n")
	p.blank = false
}

// Plain turns line ends and tabs into spaces, and replaces whatever else does
// not print: escapes, marks that reverse the text, and bytes that are not UTF-8.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsPrint(r):
			return r
		case unicode.IsSpace(r):
			return ' '
		}
		return unicode.ReplacementChar
	}, text)
}

// List names up to limit items in a sentence: "a", "a and b", "a, b and 3 more".
func List[S ~string](items []S, limit int) string {
	var words []string
	for i, item := range items {
		// "1 more" would take the room of the name that it hides.
		if left := len(items) - i; i >= limit && left > 1 {
			words = append(words, fmt.Sprintf("%d more", left))
			break
		}
		words = append(words, Plain(string(item)))
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return strings.Join(words, "")
}

// Count gives a number with its noun, which must take a plain s: "1 pod", "2 pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Age gives a span in its two largest units: "4s", "3m12s", "5h2m", "3d4h".
func Age(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < time.Hour:
		return d.Truncate(time.Second).String()
	case d < 2*day:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
}

// Word makes a name safe as one word of a command that someone may paste into a shell.
func Word[S ~string](name S) string {
	text := Plain(string(name))
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:/") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
