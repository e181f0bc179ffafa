package config

import (
	"fmt"
	"strings"
)

// suggest names the choice that was probably meant, or else all of them.
func suggest(typed string, choices []string) string {
	typed = strings.ToLower(strings.NewReplacer("-", "", "_", "", " ", "").Replace(typed))
	typed = typed[:min(len(typed), 64)]
	best, least := "", min(len(typed)/2, 2)+1
	for _, choice := range choices {
		lower := strings.ToLower(choice)
		d := distance(typed, lower)
		if len(typed) >= 4 && strings.Contains(lower, typed) || strings.HasPrefix(typed, lower) {
			d = min(d, 2)
		}
		if d < least {
			best, least = choice, d
		}
	}
	if best == "" {
		return "use one of " + strings.Join(choices, ", ")
	}
	return fmt.Sprintf("did you mean %q?", best)
}

// distance is the Levenshtein distance, in bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
