package awssuite

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/awstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	snsdriver "github.com/evtoutbox/outbox/transports/sns/driver"
	sqsdriver "github.com/evtoutbox/outbox/transports/sqs/driver"
)

func openBy(t *testing.T, driver driverkit.Driver, url string, flags map[string]string) (*driverkit.Transport, error) {
	parsed, err := driverkit.ParseURL(url, driver.Syntax)
	require.NoError(t, err)
	opened, err := driver.OpenTransport(driverkit.TransportRequest{Request: driverkit.Request{URL: parsed, Flags: flags, Hide: func(...string) {}}})
	if err == nil {
		t.Cleanup(opened.Close)
	}
	return opened, err
}

func TestDriversSignForTheAddressAndProfile(t *testing.T) {
	testkit.SkipIfSet(t, awstest.RegionVariable)
	file := filepath.Join(t.TempDir(), "credentials")
	require.NoError(t, os.WriteFile(file, []byte("[shop]\naws_access_key_id = SHOPKEY\naws_secret_access_key = secret\n"), 0o600))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	t.Setenv("AWS_REGION", "us-east-2")
	for _, c := range []struct {
		driver               driverkit.Driver
		service, url, region string
	}{
		{sqsdriver.Driver(), "sqs", "https://sqs.eu-north-1.amazonaws.com/123456789012/orders", "eu-north-1"},
		{sqsdriver.Driver(), "sqs", "sqs://localhost/123456789012/orders", "us-east-2"},
		{snsdriver.Driver(), "sns", "arn:aws:sns:eu-north-1:123456789012:orders", "eu-north-1"},
	} {
		m, signatures := newMock(t, c.service), make(chan string, 2)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			signatures <- r.Header.Get("Authorization")
			m.ServeHTTP(w, r)
		}))
		t.Cleanup(server.Close)
		t.Setenv("AWS_ENDPOINT_URL_SQS", "http://"+m.addr) // The flag wins.
		t.Setenv("AWS_ENDPOINT_URL_SNS", "http://"+m.addr)
		opened, err := openBy(t, c.driver, c.url, map[string]string{"aws-endpoint": server.URL, "aws-profile": "shop"})
		require.NoError(t, err)
		require.NoError(t, transporttest.Publish(t, opened.Transport, transporttest.Message(topic)))
		require.NotEmpty(t, signatures)
		assert.Regexp(t, `SHOPKEY/\d+/`+c.region+"/"+c.service, <-signatures)
		assert.Contains(t, opened.Name, "orders")
		assert.Contains(t, c.driver.Files(driverkit.URL{}), file)

		m.refuse(400, "Throttling", "")
		assert.Equal(t, "Throttling", c.driver.Classify(transporttest.Publish(t, opened.Transport, transporttest.Message(topic))).Code)
	}
}

func TestDriversRefuse(t *testing.T) {
	testkit.SkipIfSet(t, awstest.RegionVariable)
	const topicARN = "arn:aws:sns:eu-west-1:123456789012:orders"
	for _, c := range []struct {
		driver           driverkit.Driver
		url, field, text string
		flags            map[string]string
	}{
		{sqsdriver.Driver(), "sqs://orders", "URL", "is not a queue's URL", nil},
		{sqsdriver.Driver(), "sqs://localhost/123456789012/orders", "URL", "no region", nil},
		{sqsdriver.Driver(), "sqs://key:secret@localhost/123456789012/orders", "URL", "no login", nil},
		{snsdriver.Driver(), "arn:aws:sqs:eu-west-1:123456789012:orders", "URL", "queue's URL", nil},
		{snsdriver.Driver(), topicARN + ":subscription", "URL", "is not a topic's ARN", nil},
		{snsdriver.Driver(), topicARN, "aws-endpoint", "must be", map[string]string{"aws-endpoint": "localhost:4566"}},
		{snsdriver.Driver(), topicARN, "aws-profile", "unknown", map[string]string{"aws-profile": "unknown"}},
	} {
		_, err := openBy(t, c.driver, c.url, c.flags)
		transporttest.RequireBadSetting(t, err, c.field, c.text)
	}
}

func TestOnlySQSsOwnHostsAreTakenFromWebhooks(t *testing.T) {
	for url, want := range map[string]bool{
		"https://sqs.eu-west-1.amazonaws.com/123456789012/orders":     true,
		"HTTPS://sqs.eu-west-1.amazonaws.com:443/123456789012/orders": true,
		"https://example.com/sqs.eu-west-1.amazonaws.com":             false,
		"https://sqs.eu-west-1.amazonaws.com@example.com/1/orders":    false,
		"nats://sqs.eu-west-1.amazonaws.com":                          false,
	} {
		assert.Equal(t, want, sqsdriver.Driver().Recognizes(url), url)
	}
}
