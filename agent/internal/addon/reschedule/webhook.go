package reschedule

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	maxReview = 4 << 20
	// admitTimeout is within the timeout that the chart gives the apiserver.
	admitTimeout = 1500 * time.Millisecond
)

// review is as much of an AdmissionReview as the webhook needs.
type review struct {
	metav1.TypeMeta `json:",inline"`
	Request         *struct {
		UID       string     `json:"uid"`
		Namespace string     `json:"namespace"`
		Object    corev1.Pod `json:"object"`
	} `json:"request,omitempty"`
	Response *verdict `json:"response,omitempty"`
}

type verdict struct {
	UID       string `json:"uid"`
	Allowed   bool   `json:"allowed"`
	PatchType string `json:"patchType,omitempty"`
	Patch     []byte `json:"patch,omitempty"`
}

type patchOp struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func (r *rescheduler) serveWebhook(ctx context.Context) error {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /steer", r.admit)
	server := &http.Server{
		Addr: fmt.Sprintf(":%d", r.WebhookPort), Handler: routes, ErrorLog: slog.NewLogLogger(r.log.Handler(), slog.LevelDebug),
		ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute,
		TLSConfig: &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return r.certificate.Load(), r.ready() }},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServeTLS("", ""); ctx.Err() == nil {
		return fmt.Errorf("serving the webhook: %w", err)
	}
	return nil
}

// admit allows every pod, and changes no state. It reads the record afresh, because a
// replacement comes within milliseconds of another replica's write.
func (r *rescheduler) admit(w http.ResponseWriter, request *http.Request) {
	var in review
	if err := json.NewDecoder(http.MaxBytesReader(w, request.Body, maxReview)).Decode(&in); err != nil || in.Request == nil {
		http.Error(w, "this is not an AdmissionReview of a pod", http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(request.Context(), admitTimeout)
	defer cancel()
	pod := &in.Request.Object
	pod.Namespace = in.Request.Namespace
	answer, outcome := verdict{UID: in.Request.UID, Allowed: true}, "unchanged"
	rec, err := r.store.load(ctx, recordName(pod))
	if err == nil {
		answer.Patch, err = steering(pod, rec.avoid())
	}
	if err != nil {
		outcome = "failed"
		r.log.Warn("Admitted a pod without steering it", "workload", describe(pod), "error", err)
	} else if answer.Patch != nil {
		answer.PatchType, outcome = "JSONPatch", "steered"
	}
	r.metrics.admissions.WithLabelValues(outcome).Inc()
	w.Header().Set("Content-Type", "application/json")
	// A failure here is the caller's hanging up.
	_ = json.NewEncoder(w).Encode(review{TypeMeta: in.TypeMeta, Response: &answer})
}

// steering returns the JSON patch that steers the pod, or nil. It writes only the node
// affinity, so fields that are newer than this program survive.
func steering(pod *corev1.Pod, nodes []string) ([]byte, error) {
	hadAffinity := pod.Spec.Affinity != nil
	if steer(pod, nodes); pod.Annotations[avoidsAnnotation] == "" {
		return nil, nil
	}
	affinity := patchOp{"add", "/spec/affinity", pod.Spec.Affinity}
	if hadAffinity {
		affinity = patchOp{"add", "/spec/affinity/nodeAffinity", pod.Spec.Affinity.NodeAffinity}
	}
	return json.Marshal([]patchOp{{"add", "/metadata/annotations", pod.Annotations}, affinity})
}
