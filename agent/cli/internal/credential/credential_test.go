package credential

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

// issue asks an apiserver that limits tokens to a day, as an administrator whose
// kubeconfig has that line on whom to trust.
func issue(t *testing.T, trust string) (Issued, error) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.Method == http.MethodGet {
			_, _ = fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}}`)
			return
		}
		_, _ = fmt.Fprintf(w, `{"status": {"token": "issued", "expirationTimestamp": %q}}`, time.Now().Add(24*time.Hour).Format(time.RFC3339))
	}))
	defer server.Close()
	dir := t.TempDir()
	for name, content := range map[string][]byte{
		"ca.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		"admin": fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
			users: [{name: u, user: {token: administrator}}], clusters: [{name: c, cluster: {server: %q, %s}}]}`, server.URL, trust),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), bytes.ReplaceAll(content, []byte("\t"), nil), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	client, err := kube.New(kube.Options{Kubeconfig: filepath.Join(dir, "admin")})
	if err != nil {
		t.Fatal(err)
	}
	return Issue(t.Context(), client, Request{Namespace: "picket-system", Node: "n1", Account: Agent, Lifetime: 48 * time.Hour})
}

func TestKubeconfigStandsAloneAndWarnsOfItsLimits(t *testing.T) {
	issued, err := issue(t, "certificate-authority: ca.crt")
	if err != nil {
		t.Fatal(err)
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(issued.Kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	if config.BearerToken != "issued" || len(config.CAData) == 0 || config.CAFile != "" || bytes.Contains(issued.Kubeconfig, []byte("administrator")) {
		t.Errorf("the kubeconfig is\n%s", issued.Kubeconfig)
	}
	for _, want := range []string{"life to 24h", "set --server"} {
		if !strings.Contains(strings.Join(issued.Warnings, "\n"), want) {
			t.Errorf("no warning says %q: %q", want, issued.Warnings)
		}
	}
}

func TestUnverifiedServerIsNotPassedOn(t *testing.T) {
	if _, err := issue(t, "insecure-skip-tls-verify: true"); err == nil || !strings.Contains(err.Error(), "does not verify") {
		t.Errorf("got %v, want a refusal", err)
	}
}
