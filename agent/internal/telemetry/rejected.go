package telemetry

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/picket-dev/picket/agent/internal/api/codec"
)

// Input is a kind of bytes that picket reads.
type Input string

// The inputs that can be rejected.
const (
	InputMessage Input = "message"
	InputLease   Input = "lease"
	InputFile    Input = "file"
)

// Rejections counts inputs that were ignored.
type Rejections struct{ total *prometheus.CounterVec }

// NewRejections registers the counter.
func NewRejections(registry prometheus.Registerer) Rejections {
	return Rejections{promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "picket_rejected_inputs_total", Help: "Messages, Lease records and files that were ignored.",
	}, []string{"input", "cause"})}
}

// Count records one input that the codec refused.
func (r Rejections) Count(input Input, err error) {
	cause := "malformed"
	switch {
	case errors.Is(err, codec.ErrOversized):
		cause = "oversized"
	case errors.Is(err, codec.ErrNewer):
		cause = "newer"
	}
	r.Add(input, cause, 1)
}

// Add records inputs that were refused before they reached the codec.
func (r Rejections) Add(input Input, cause string, n uint64) {
	r.total.WithLabelValues(string(input), cause).Add(float64(n))
}
