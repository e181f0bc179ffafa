package reschedule

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
)

const (
	certificateLife = 365 * 24 * time.Hour
	renewBefore     = certificateLife / 4
	certificatePoll = 30 * time.Second
	// previousKey holds the certificate that other replicas serve until their next poll.
	previousKey = "previous.crt"
)

var webhookKind = kube.Kind{Group: "admissionregistration.k8s.io", Version: "v1", Name: "MutatingWebhookConfiguration", Plural: "mutatingwebhookconfigurations"}

type webhookConfiguration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Webhooks          []struct {
		ClientConfig struct {
			CABundle []byte `json:"caBundle"`
		} `json:"clientConfig"`
	} `json:"webhooks"`
}

func (w *webhookConfiguration) DeepCopyObject() runtime.Object { return kube.CopyJSON(w) }

func (r *rescheduler) keepCertificate(ctx context.Context) {
	for pause := time.Duration(0); clock.Sleep(ctx, pause); {
		pause = certificatePoll
		if !r.try(ctx, "Cannot set up the webhook's certificate yet", r.syncCertificate) {
			pause = time.Second
		}
	}
}

// syncCertificate serves a certificate only once the apiserver has been told to trust it.
// Both writes are conditional, so the replicas agree on one.
func (r *rescheduler) syncCertificate(ctx context.Context) error {
	hooks := kube.Objects[webhookConfiguration](r.client, webhookKind, "")
	hook, err := hooks.Get(ctx, component)
	if err != nil {
		return err
	}
	secrets := r.client.Secrets(r.Namespace)
	secret, err := secrets.Get(ctx, component)
	if err != nil {
		return err
	}
	if renewed, err := renew(secret, component+"."+r.Namespace+".svc", time.Now()); err != nil {
		return err
	} else if renewed {
		if secret, err = secrets.Update(ctx, secret); err != nil {
			return err
		}
		r.log.Info("Made a certificate for the webhook")
	}

	bundle := slices.Concat(secret.Data[corev1.TLSCertKey], secret.Data[previousKey])
	if len(hook.Webhooks) == 0 || !bytes.Equal(hook.Webhooks[0].ClientConfig.CABundle, bundle) {
		patch, err := json.Marshal([]patchOp{
			{"replace", "/metadata/resourceVersion", hook.ResourceVersion},
			{"add", "/webhooks/0/clientConfig/caBundle", bundle},
		})
		if err != nil {
			return err
		}
		if _, err := hooks.Patch(ctx, component, types.JSONPatchType, patch); err != nil {
			return err
		}
	}
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err == nil {
		r.certificate.Store(&pair)
	}
	return err
}

// renew puts a self-signed certificate into the Secret, unless it has one that will last.
func renew(secret *corev1.Secret, host string, now time.Time) (renewed bool, err error) {
	previous := secret.Data[corev1.TLSCertKey]
	if pair, err := tls.X509KeyPair(previous, secret.Data[corev1.TLSPrivateKeyKey]); err != nil {
		previous = nil
	} else if pair.Leaf.VerifyHostname(host) == nil && pair.Leaf.NotAfter.Sub(now) > renewBefore {
		return false, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return false, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: component}, DNSNames: []string{host},
		NotBefore: now.Add(-24 * time.Hour), NotAfter: now.Add(certificateLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return false, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return false, err
	}
	secret.Data = map[string][]byte{
		corev1.TLSCertKey:       pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		previousKey:             previous,
	}
	return true, nil
}
