package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	resolution = 100 * time.Millisecond
	patience   = 5 * time.Minute
)

// sighting looks for a moment, and describes it once it has come.
type sighting func(context.Context) (string, error)

type moment struct {
	name string
	seen sighting
}

// timeline prints moments as they happen.
type timeline struct{ start time.Time }

func (t timeline) print(name, text string) {
	fmt.Printf("%6.1f s  %-8s %s\n", time.Since(t.start).Seconds(), name, text)
}

// await prints each of the moments when it is seen, in whatever order they come.
func (t timeline) await(ctx context.Context, pending ...moment) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var failure error
	for {
		pending = slices.DeleteFunc(pending, func(m moment) bool {
			text, err := m.seen(ctx)
			if err != nil && ctx.Err() == nil {
				failure = err
			}
			if text != "" {
				t.print(m.name, text)
			}
			return text != ""
		})
		if len(pending) == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			if failure != nil {
				return fmt.Errorf("the %s never came; the last error was: %w", pending[0].name, failure)
			}
			return fmt.Errorf("the %s never came: %w", pending[0].name, ctx.Err())
		case <-time.After(resolution):
		}
	}
}
