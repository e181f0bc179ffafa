// Package gossipkey reads and makes the keys that encrypt gossip.
//
// A key list has one base64 key a line. The first encrypts, and all decrypt.
package gossipkey

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// Where the cluster keeps its key list.
const (
	SecretName = "picket-gossip"
	SecretKey  = "keys"
)

const keySize = 32

// New returns a key list with one fresh key.
func New() []byte {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // It never fails.
	return Format([][]byte{key})
}

// Parse reads a key list. Its errors never quote a key.
func Parse(list []byte) ([][]byte, error) {
	var keys [][]byte
	for i, line := range strings.Split(strings.TrimPrefix(string(list), "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		key, err := base64.StdEncoding.DecodeString(line)
		if err != nil || len(key) != keySize {
			return nil, fmt.Errorf("line %d is not %d bytes in base64; make a key with: head -c %d /dev/urandom | base64", i+1, keySize, keySize)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no key")
	}
	return keys, nil
}

// ID is a fingerprint of the encrypting key that is safe to publish.
func ID(keys [][]byte) string {
	if len(keys) == 0 {
		return ""
	}
	sum := sha256.Sum256(append([]byte("picket gossip key id\x00"), keys[0]...))
	return hex.EncodeToString(sum[:4])
}

// RingID is a fingerprint of a whole key list, in its order, that is safe to publish.
func RingID(keys [][]byte) string {
	if len(keys) == 0 {
		return ""
	}
	sum := sha256.Sum256(append([]byte("picket gossip key ring\x00"), bytes.Join(keys, nil)...))
	return hex.EncodeToString(sum[:8])
}

// Format is the inverse of [Parse].
func Format(keys [][]byte) []byte {
	var list []byte
	for _, key := range keys {
		list = append(base64.StdEncoding.AppendEncode(list, key), '\n')
	}
	return list
}
