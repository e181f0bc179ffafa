package events

import (
	"context"
	"log/slog"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

// Send tries once to record an Event, for a command that is about to exit.
func Send(ctx context.Context, client *kube.Client, component string, e Event) {
	r := NewRecorder(client, component, slog.New(slog.DiscardHandler))
	r.Record(e)
	r.send(ctx, <-r.queue)
}
