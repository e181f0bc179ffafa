package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

const reportVersion = 1

// unit is printed after a figure. Any text will do.
type unit string

const (
	seconds      unit = "s"
	milliseconds unit = "ms"
	mebibytes    unit = "MiB"
	millicores   unit = "millicores"
	perMinute    unit = "a minute"
	percent      unit = "%"
	count        unit = ""
)

// report is what a benchmark leaves behind, as NAME.json and NAME.md.
type report struct {
	Version int       `json:"version"`
	Name    string    `json:"name"`
	About   string    `json:"about"`
	Quick   bool      `json:"quick"`
	Machine machine   `json:"machine"`
	Started time.Time `json:"started"`
	// Finished is zero if the run is under way, or died.
	Finished time.Time `json:"finished,omitzero"`
	Figures  []figure  `json:"figures"`
	Ratios   []ratio   `json:"ratios,omitempty"`
	Targets  []target  `json:"targets,omitempty"`
	Notes    []string  `json:"notes,omitempty"`
	Failures []string  `json:"failures,omitempty"`
}

type figure struct {
	Name    string    `json:"name"`
	Unit    unit      `json:"unit"`
	Spread  spread    `json:"spread"`
	Samples []float64 `json:"samples"`
}

type ratio struct {
	Of     string `json:"of"`
	To     string `json:"to"`
	Spread spread `json:"spread"`
}

type target struct {
	Figure string  `json:"figure"`
	AtMost float64 `json:"atMost"`
	// Met is about the median, and Over counts the samples beyond the limit.
	Met  bool `json:"met"`
	Over int  `json:"over"`
}

func (p *report) figure(name string) figure {
	if i := slices.IndexFunc(p.Figures, func(f figure) bool { return f.Name == name }); i >= 0 {
		return p.Figures[i]
	}
	return figure{}
}

// derive brings ratios and targets up to date with the samples.
func (p *report) derive() {
	for i, r := range p.Ratios {
		p.Ratios[i].Spread = ratioOf(p.figure(r.Of).Samples, p.figure(r.To).Samples)
	}
	for i := range p.Targets {
		t := &p.Targets[i]
		f := p.figure(t.Figure)
		t.Met, t.Over = f.Spread.N > 0 && f.Spread.Median <= t.AtMost, 0
		for _, sample := range f.Samples {
			if sample > t.AtMost {
				t.Over++
			}
		}
	}
}

func (p *report) markdown() string {
	lines := []string{"## " + p.Name, "", p.About, "", fmt.Sprintf("%s, on %s.", p.Started.Format(time.DateOnly), p.Machine)}
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if p.Quick {
		add("This was a quick trial: do not publish its figures.")
	}
	if p.Finished.IsZero() {
		add("The run has not finished.")
	}
	add("\n| Figure | Median | Least to most | Samples | Target |\n|---|---|---|---|---|")
	for _, f := range p.Figures {
		s := f.Spread
		add("| %s | %s | %s to %s | %d | %s |", f.Name, strings.TrimSpace(number(s.Median)+" "+string(f.Unit)), number(s.Min), number(s.Max), s.N, p.verdict(f.Name))
	}
	for _, t := range p.Targets {
		if p.figure(t.Figure).Name == "" {
			add("| %s | not measured | | 0 | %s |", t.Figure, number(t.AtMost))
		}
	}
	if len(p.Ratios) > 0 {
		add("\n| Figure | Baseline | Ratio | Least to most |\n|---|---|---|---|")
	}
	for _, r := range p.Ratios {
		if s := r.Spread; s.N > 0 {
			add("| %s | %s | %s× | %s to %s |", r.Of, r.To, number(s.Median), number(s.Min), number(s.Max))
		} else {
			add("| %s | %s | not measured | |", r.Of, r.To)
		}
	}
	for _, note := range p.Notes {
		add("\n%s", note)
	}
	for _, failure := range p.Failures {
		add("\n**Failed:** %s", failure)
	}
	return strings.Join(lines, "\n") + "\n"
}

func (p *report) verdict(name string) string {
	for _, t := range p.Targets {
		switch {
		case t.Figure != name:
		case !t.Met:
			return number(t.AtMost) + ": **missed**"
		case t.Over > 0:
			return fmt.Sprintf("%s: met, with %d over", number(t.AtMost), t.Over)
		default:
			return number(t.AtMost) + ": met"
		}
	}
	return ""
}

// number keeps three significant digits, and all that come before the point.
func number(v float64) string {
	if math.Abs(v) >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
