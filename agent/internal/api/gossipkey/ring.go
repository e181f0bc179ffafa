package gossipkey

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
)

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
