package kube

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Outcome says what a call's error proves.
type Outcome int

const (
	// OK is an acknowledged call.
	OK Outcome = iota
	// Conflict is a failed precondition, or AlreadyExists. The write that got there first may be a
	// copy of this very call whose answer was lost, so it does not prove that nothing committed.
	Conflict
	// NotFound means that the object is gone, perhaps deleted by a copy of this very call.
	NotFound
	// Refused is any other 4xx answer, such as 401, 403, 429 or a webhook's denial, and the 500 for
	// a webhook that could not be called. No copy of the call has committed or still can. Only a
	// deletion, which is admitted once to mark the object and again to remove it, may be half done.
	Refused
	// Failed is no answer, or any other 5xx. A write may have committed, or may yet.
	Failed
)

// String returns the outcome's name, for logs and metric labels.
func (o Outcome) String() string {
	if o < OK || o > Failed {
		return "Outcome(" + strconv.Itoa(int(o)) + ")"
	}
	return [...]string{"OK", "Conflict", "NotFound", "Refused", "Failed"}[o]
}

// Classify returns the outcome of a call that returned err.
func Classify(err error) Outcome {
	if err == nil {
		return OK
	}
	if WebhookFailed(err) {
		return Refused
	}
	var status apierrors.APIStatus
	if errors.As(err, &status) && status.Status().Code >= http.StatusBadRequest {
		return classifyCode(int(status.Status().Code))
	}
	return Failed
}

// webhookFailure is how an apiserver words the 500 for an admission webhook that fails closed. It
// has no reason code of its own.
const webhookFailure = "Internal error occurred: failed calling webhook "

// WebhookFailed reports whether a write was refused because an admission webhook could not be
// called. Unlike most refusals, that passes by itself.
func WebhookFailed(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && blamesWebhook(int(status.Status().Code), status.Status().Message)
}

// blamesWebhook takes a message, or a whole answer: JSON and protobuf both carry the words as they are.
func blamesWebhook(code int, text string) bool {
	return code == http.StatusInternalServerError && strings.Contains(text, webhookFailure)
}

// Ignore returns err, or nil if its outcome is one of the harmless.
func Ignore(err error, harmless ...Outcome) error {
	if slices.Contains(harmless, Classify(err)) {
		return nil
	}
	return err
}

func classifyCode(code int) Outcome {
	switch {
	case code < http.StatusBadRequest:
		return OK
	case code == http.StatusConflict:
		return Conflict
	case code == http.StatusNotFound:
		return NotFound
	case code == http.StatusRequestTimeout, code >= 499: // proxies answer 408 and 499 without knowing the result
		return Failed
	default:
		return Refused
	}
}
