package webhook_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/webhook"
)

const otherSecret = "whsec_YW5vdGhlci1leGFtcGxlLW5vdC1hLXJlYWwta2V5"

func newReceiver(t *testing.T, inbox evtoutbox.Inbox, cfg webhook.ReceiverConfig) *webhook.Receiver {
	if cfg.Logger = transporttest.Quiet; cfg.Secrets == nil && !cfg.AllowUnsigned {
		cfg.Secrets = []string{secret}
	}
	receiver, err := webhook.NewReceiver(inbox, cfg)
	require.NoError(t, err)
	return receiver
}

func senderTo(t *testing.T, receiver *webhook.Receiver, secrets ...string) *webhook.Transport {
	return newTransport(t, nil, webhook.Config{
		URL: serve(t, receiver.ServeHTTP).URL, Secrets: secrets, Headers: map[string]string{"Authorization": "Bearer s3cret"},
	})
}

// signedRequest is what another sender would make from the standard alone.
func signedRequest(id string, at time.Time, body string) *http.Request {
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%d.%s", id, at.Unix(), body)
	request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	request.Header.Set("webhook-id", id)
	request.Header.Set("webhook-timestamp", strconv.FormatInt(at.Unix(), 10))
	request.Header.Set("webhook-signature", "v1a,AAAA v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	return request
}

func status(receiver *webhook.Receiver, request *http.Request) int {
	reply := httptest.NewRecorder()
	receiver.ServeHTTP(reply, request)
	return reply.Code
}

func TestFaithfulIntoTheInbox(t *testing.T) {
	inbox := transporttest.NewInbox(t)
	sender := senderTo(t, newReceiver(t, inbox, webhook.ReceiverConfig{}), secret)
	ids := []string{"a", "a~replay-1", "a.b", "a%2Eb", "é +%"}
	for _, id := range ids {
		msg := transporttest.Message(topic)
		msg.ID, msg.Payload, msg.Headers = id, []byte{0, 255}, map[string]string{"Content-Type": "a/b", "Mine": "é"}
		for msg.Replays = range 2 {
			require.NoError(t, transporttest.Publish(t, sender, msg))
		}
		assert.Equal(t, msg.Message, inbox.Show(t, id))
	}
	inbox.Await(t, len(ids))
}

func TestReceiverRotatesSecrets(t *testing.T) {
	publish := func(known []string, used ...string) error {
		receiver := newReceiver(t, transporttest.NewInbox(t), webhook.ReceiverConfig{Secrets: known})
		return transporttest.Publish(t, senderTo(t, receiver, used...), transporttest.Message(topic))
	}
	require.NoError(t, publish([]string{otherSecret, secret}, secret))
	require.NoError(t, publish([]string{secret}, otherSecret, secret))
	transporttest.RequirePlain(t, publish([]string{secret}, otherSecret), "check the secret")
	transporttest.RequirePlain(t, publish([]string{secret}), "is missing")
}

func TestClassifiedWrongDeployOfTheReceiverAbandonsNothing(t *testing.T) {
	publish := func(url string) error {
		return transporttest.Publish(t, newTransport(t, nil, webhook.Config{URL: url, Secrets: []string{secret}}), transporttest.Message(topic))
	}
	noTable := newReceiver(t, transporttest.Failing(fmt.Errorf("%w: no table", evtoutbox.ErrSetup)), webhook.ReceiverConfig{})
	transporttest.RequireUnavailable(t, publish(serve(t, noTable.ServeHTTP).URL), "503")

	secured := httptest.NewUnstartedServer(newReceiver(t, transporttest.NewInbox(t), webhook.ReceiverConfig{}))
	secured.Config.ErrorLog = log.New(io.Discard, "", 0)
	secured.StartTLS()
	defer secured.Close()
	// The server answers 400, and its close may overtake that.
	transporttest.RequirePlain(t, publish(strings.Replace(secured.URL, "https:", "http:", 1)), "")
}

func TestReceiverStoresOnlyWhatItVerifies(t *testing.T) {
	inbox, now := transporttest.NewInbox(t), time.Now()
	receiver := newReceiver(t, inbox, webhook.ReceiverConfig{MaxBodyBytes: 4, Tolerance: time.Hour})
	with := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	body := func(body io.Reader) func(*http.Request) { return func(r *http.Request) { r.Body = io.NopCloser(body) } }
	for name, c := range map[string]struct {
		change func(*http.Request)
		want   int
	}{
		"other body":      {body(strings.NewReader("else")), 401},
		"other ID":        {with("webhook-id", "2"), 401},
		"other timestamp": {with("webhook-timestamp", strconv.FormatInt(now.Unix()+1, 10)), 401},
		"huge timestamp":  {with("webhook-timestamp", "9223372036854775807"), 401},
		"empty signature": {with("webhook-signature", "v1,"), 401},
		"too old":         {func(r *http.Request) { *r = *signedRequest("1", now.Add(-2*time.Hour), "body") }, 401},
		"too new":         {func(r *http.Request) { *r = *signedRequest("1", now.Add(2*time.Hour), "body") }, 401},
		"too large":       {func(r *http.Request) { *r = *signedRequest("1", now, "body!") }, 413},
		"cut short":       {body(iotest.ErrReader(io.ErrUnexpectedEOF)), 408},
		"not a POST":      {func(r *http.Request) { r.Method = http.MethodGet }, 405},
	} {
		request := signedRequest("1", now, "body")
		c.change(request)
		assert.Equal(t, c.want, status(receiver, request), name)
	}
	inbox.Await(t, 0)

	for _, unsignedID := range []string{"x", "y"} {
		request := signedRequest("1", now.Add(-30*time.Minute), "body")
		request.Header.Set(evtoutbox.HeaderID, unsignedID)
		assert.Equal(t, http.StatusNoContent, status(receiver, request))
	}
	inbox.Await(t, 1)
	assert.Equal(t, evtoutbox.Message{ID: "1", Topic: "webhook", Payload: []byte("body")}, inbox.Show(t, "1"))
}

func TestBoundedRequestsWithoutIDsAreSetAsideApart(t *testing.T) {
	inbox := transporttest.NewInbox(t)
	receiver := newReceiver(t, inbox, webhook.ReceiverConfig{AllowUnsigned: true, Topic: "theirs"})
	for range 2 {
		assert.Equal(t, http.StatusNoContent, status(receiver, httptest.NewRequest(http.MethodPost, "/", strings.NewReader("same"))))
	}
	for _, record := range inbox.Await(t, 2) {
		assert.Contains(t, record.LastError, "ID is required")
		assert.Equal(t, "theirs", record.Topic)
	}
}

func TestReceiverAnswersAfterASharedCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox := transporttest.NewInbox(t)
		frozen, thaw := transporttest.Frozen(inbox)
		receiver := newReceiver(t, frozen, webhook.ReceiverConfig{BatchSize: 5})
		impatient, giveUp := context.WithCancel(t.Context())
		var running sync.WaitGroup
		answers := make(chan int, 10)
		for i := range cap(answers) {
			request := signedRequest(strconv.Itoa(i), time.Now(), "")
			if i == 3 {
				request = request.WithContext(impatient)
			}
			running.Go(func() { answers <- status(receiver, request) })
			synctest.Wait()
		}
		assert.Empty(t, answers)
		giveUp()
		assert.Equal(t, http.StatusServiceUnavailable, <-answers)

		thaw()
		running.Wait()
		for range len(answers) {
			assert.Equal(t, http.StatusNoContent, <-answers)
		}
		stored, _, largest := inbox.Stats()
		assert.Equal(t, []int{9, 5}, []int{stored, largest})
	})
}

func TestOrderedFromOutboxToInboxThroughFailures(t *testing.T) {
	t.Parallel()
	inbox, outbox := transporttest.NewInbox(t), transporttest.NewOutbox(t)
	down := senderTo(t, newReceiver(t, transporttest.Failing(transporttest.ErrDatabaseDown), webhook.ReceiverConfig{}), secret)
	transporttest.RequireUnavailable(t, transporttest.Publish(t, down, transporttest.Message(topic)), "could not be stored")

	flaky := &transporttest.Faulty{Inbox: inbox, Before: func(ctx context.Context, call int, msgs []evtoutbox.Message) error {
		if call == 6 {
			_, _ = inbox.Receive(ctx, msgs...) // The commit's reply is lost.
		} else if call != 3 {
			return nil
		}
		return transporttest.ErrDatabaseDown
	}}
	want, got := map[string][]string{}, map[string][]string{}
	for i := range 60 {
		msg := evtoutbox.Message{ID: strconv.Itoa(i), Topic: topic, Key: strconv.Itoa(i % 4)}
		want[msg.Key] = append(want[msg.Key], msg.ID)
		outbox.Enqueue(msg)
	}
	outbox.Relay(senderTo(t, newReceiver(t, flaky, webhook.ReceiverConfig{}), secret), evtoutbox.Config{})
	for _, record := range inbox.Await(t, 60) {
		got[record.Key] = append(got[record.Key], record.ID)
	}
	assert.Equal(t, want, got)
}

func TestReceiverRefusesBadSetup(t *testing.T) {
	for _, c := range []struct {
		cfg         webhook.ReceiverConfig
		field, says string
	}{
		{webhook.ReceiverConfig{}, "Secrets", "anyone could write"},
		{webhook.ReceiverConfig{Secrets: []string{secret}, AllowUnsigned: true}, "AllowUnsigned", "only one of them"},
		{webhook.ReceiverConfig{Secrets: []string{""}}, "Secrets", "number 1"},
		{webhook.ReceiverConfig{AllowUnsigned: true, Tolerance: -1}, "Tolerance", "negative"},
		{webhook.ReceiverConfig{AllowUnsigned: true, MaxBodyBytes: -1}, "MaxBodyBytes", "negative"},
		{webhook.ReceiverConfig{AllowUnsigned: true, BatchSize: -1}, "BatchSize", "negative"},
		{webhook.ReceiverConfig{AllowUnsigned: true, Topic: "a\n"}, "Topic", "control character"},
	} {
		_, err := webhook.NewReceiver(transporttest.NewInbox(t), c.cfg)
		transporttest.RequireBadSetting(t, err, c.field, c.says)
	}
}
