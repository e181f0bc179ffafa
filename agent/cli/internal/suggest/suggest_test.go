package suggest

import "testing"

func TestACommandActsOnTheClusterThatWasAskedAbout(t *testing.T) {
	plain, other := Target{Namespace: DefaultNamespace}, Target{Kubeconfig: "/my files/config", Context: "it's; prod", Namespace: "fencing"}
	for got, want := range map[string]string{
		plain.Picket("arm a"):              "picket arm a",
		plain.Kubectl("", "delete node a"): "kubectl delete node a",
		other.Picket("arm a"):              `picket arm a -n fencing --kubeconfig '/my files/config' --context 'it'\''s; prod'`,
		other.Kubectl("db", "get events"):  `kubectl -n db get events --kubeconfig '/my files/config' --context 'it'\''s; prod'`,
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
