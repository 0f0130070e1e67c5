package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"math/big"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func FuzzRetryAfter(f *testing.F) {
	const date = "Mon, 05 Jan 2026 09:30:00 GMT"
	for _, seed := range []string{"", "0", "120", "-1", "1.5", "99999999999999999999", "99999999999 red balloons", "Mon, 05 Jan 2026 09:31:00 GMT", "Fri, 31 Dec 9999 23:59:59 GMT"} {
		f.Add(seed)
	}
	now, err := http.ParseTime(date)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, value string) {
		var want time.Duration
		if seconds, isNumber := new(big.Int).SetString(value, 10); isNumber && value[0] >= '0' {
			if want = time.Hour; seconds.Cmp(big.NewInt(3600)) < 0 {
				want = time.Duration(seconds.Int64()) * time.Second
			}
		} else if until, err := http.ParseTime(value); err == nil && until.After(now) {
			want = min(until.Sub(now), time.Hour)
		}
		assert.Equal(t, want, max(0, retryAfter(http.Header{"Retry-After": {value}, "Date": {date}})))
	})
}

func FuzzSecret(f *testing.F) {
	encoded := base64.StdEncoding.EncodeToString([]byte("twenty-four bytes of key"))
	for _, seed := range []string{"whsec_" + encoded, encoded, "whsec_" + encoded[4:], "whsec_" + encoded + "\n", "whsec_" + strings.Repeat(encoded, 3), ""} {
		f.Add(seed)
	}
	_, refusal := parseSecrets([]string{""})
	f.Fuzz(func(t *testing.T, secret string) {
		keys, err := parseSecrets([]string{secret})
		if err != nil {
			require.Equal(t, refusal, err, "the error says nothing of the secret")
			return
		}
		require.Equal(t, "whsec_", secret[:6])
		key, err := base64.StdEncoding.DecodeString(secret[6:])
		require.NoError(t, err)
		require.GreaterOrEqual(t, len(key), 24)
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte("id.1.body"))
		assert.Equal(t, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)), keys.sign("id", "1", []byte("body")))
	})
}

func FuzzSignature(f *testing.F) {
	keys, err := parseSecrets([]string{"whsec_" + strings.Repeat("AAAA", 8), "whsec_" + strings.Repeat("BBBB", 8)})
	require.NoError(f, err)
	f.Add("id", []byte("body"), "")
	f.Add("a.1", []byte{}, "v1, v1a,AAAA")
	f.Add("id", []byte("body"), keys.sign("id", "2", []byte("body")))
	f.Fuzz(func(t *testing.T, id string, body []byte, others string) {
		signature := keys[1:].sign(id, "1", body)
		assert.True(t, keys.verifies(others+" "+signature, id, "1", body))
		assert.False(t, keys[:1].verifies(signature, id, "1", body))
		assert.False(t, keys.verifies(signature, id+"x", "1", body))
		assert.False(t, keys.verifies(signature, id, "1", []byte(string(body)+"x")))
		assert.False(t, keys.verifies(signature[:len(signature)-2], id, "1", body))
		assert.False(t, keys.verifies(others, id, "0", body))
	})
}

func FuzzWebhookID(f *testing.F) {
	for _, seed := range []string{"id", "a.b", "%2E", "a~replay-1", "a~replay-01", "100%", "é +"} {
		f.Add(seed, uint8(0))
		f.Add(seed, uint8(2))
	}
	f.Fuzz(func(t *testing.T, id string, replays uint8) {
		sent := webhookID(evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: id}, Replays: int(replays)})
		assert.NotContains(t, sent, ".", "a dot would move the signed parts' boundary")
		assert.Equal(t, id, messageID(sent))
		if !strings.Contains(id, "%") && !strings.Contains(id, "~replay-") {
			assert.Equal(t, id, messageID(id), "another sender's ID is left alone")
		}
	})
}
