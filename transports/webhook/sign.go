package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The headers of Standard Webhooks.
const (
	headerPrefix    = "Webhook-"
	headerID        = "Webhook-Id"
	headerTimestamp = "Webhook-Timestamp"
	headerSignature = "Webhook-Signature"
)

const (
	secretPrefix             = "whsec_"
	minKeyBytes, maxKeyBytes = 24, 64
)

// signingKeys holds, for each secret, a pool of HMACs with that key. Setting one up
// costs more than signing a small body.
type signingKeys []*sync.Pool

func parseSecrets(secrets []string) (signingKeys, error) {
	keys := make(signingKeys, len(secrets))
	for i, secret := range secrets {
		encoded, prefixed := strings.CutPrefix(secret, secretPrefix)
		key, err := base64.StdEncoding.DecodeString(encoded)
		if !prefixed || err != nil || len(key) < minKeyBytes || len(key) > maxKeyBytes {
			return nil, evtoutbox.BadSetting("Secrets", "has a secret (number %d) that is not %q and the base64 of %d to %d bytes; make one with: echo whsec_$(openssl rand -base64 32)",
				i+1, secretPrefix, minKeyBytes, maxKeyBytes)
		}
		keys[i] = &sync.Pool{New: func() any { return hmac.New(sha256.New, key) }}
	}
	return keys, nil
}

// sign returns the value of the signature header, with one signature per key.
func (keys signingKeys) sign(id, timestamp string, body []byte) string {
	header := make([]byte, 0, 128)
	for i, key := range keys {
		mac := key.Get().(hash.Hash)
		mac.Reset()
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		if i > 0 {
			header = append(header, ' ')
		}
		header = base64.StdEncoding.AppendEncode(append(header, "v1,"...), mac.Sum(nil))
		key.Put(mac)
	}
	return string(header)
}

// verifies reports whether the header holds a signature by any of the keys.
func (keys signingKeys) verifies(header, id, timestamp string, body []byte) bool {
	for expected := range strings.FieldsSeq(keys.sign(id, timestamp, body)) {
		for given := range strings.FieldsSeq(header) {
			if hmac.Equal([]byte(given), []byte(expected)) {
				return true
			}
		}
	}
	return false
}

// webhookID returns the value of webhook-id. Dots are escaped because they separate the signed
// parts. Tildes are escaped because one begins a replay's suffix, which messageID must find.
func webhookID(msg evtoutbox.ClaimedMessage) string {
	msg.ID = escapeID(msg.ID)
	return msg.DeduplicationID()
}

func escapeID(id string) string {
	return strings.ReplaceAll(strings.ReplaceAll(strings.ReplaceAll(id, "%", "%25"), ".", "%2E"), "~", "%7E")
}

// messageID is the reverse of webhookID. It returns unchanged an ID that webhookID could not
// have made.
func messageID(given string) string {
	escaped, suffix, _ := strings.Cut(given, "~replay-")
	replays, _ := strconv.Atoi(suffix)
	id, err := url.PathUnescape(escaped)
	if err != nil || webhookID(evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: id}, Replays: replays}) != given {
		return given
	}
	return id
}
