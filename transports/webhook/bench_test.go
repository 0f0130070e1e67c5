package webhook_test

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/webhook"
)

// BenchmarkPublish compares with net/http sending the same signed requests.
func BenchmarkPublish(b *testing.B) {
	endpoint := serve(b, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusNoContent)
	})
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}}
	post := func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint.URL, bytes.NewReader(msg.Payload))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("User-Agent", "evtoutbox")
		for name, value := range msg.WireHeaders() {
			request.Header.Set(name, value)
		}
		timestamp, mac := strconv.FormatInt(time.Now().Unix(), 10), hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte(msg.ID + "." + timestamp + "."))
		mac.Write(msg.Payload)
		request.Header.Set("Webhook-Id", msg.ID)
		request.Header.Set("Webhook-Timestamp", timestamp)
		request.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
		reply, err := client.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusNoContent {
			return errors.New(reply.Status)
		}
		return nil
	}
	transport := newTransport(b, nil, webhook.Config{URL: endpoint.URL, Secrets: []string{secret}})
	transporttest.Compare(b, topic, 20_000, func() {}, transport, transporttest.Concurrently(16, post), transporttest.Concurrently(64, post))
}
