package gossipkey

import (
	"strings"
	"testing"
)

func TestListReadsTheSameFromAnyEditor(t *testing.T) {
	first, second := string(New()), string(New())
	alone, err := Parse([]byte(first))
	if err != nil {
		t.Fatal(err)
	}
	keys, err := Parse([]byte("\ufeff" + strings.ReplaceAll(first+"\n "+second, "\n", "\r\n")))
	if err != nil || len(keys) != 2 {
		t.Fatalf("got %d keys and %v, want 2", len(keys), err)
	}
	if ID(keys) != ID(alone) || ID(keys) == ID(keys[1:]) {
		t.Error("the fingerprint is not that of the first key")
	}
}

func TestBadListNamesTheLineAndNotTheKey(t *testing.T) {
	for list, want := range map[string]string{"": "no key", "\n\n": "no key", string(New()) + "c2VjcmV0\n": "line 2", "secret!": "line 1"} {
		_, err := Parse([]byte(list))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "c2VjcmV0") || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
