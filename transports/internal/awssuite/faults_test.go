package awssuite

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/awstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func TestARefusedRequestIsAnOutageAndIsNotRepeated(t *testing.T) {
	onBoth(t, func(t *testing.T, service string) {
		m := newMock(t, service)
		m.config.RetryMaxAttempts = 5
		transport := open(t, m.config, m.address)
		for _, c := range []struct {
			status       int
			code, remedy string
			check        string
		}{
			{400, "RequestThrottled", "lower the rate", "plain"},
			{400, "Throttling", "lower the rate", "plain"},
			{403, "ExpiredToken", "renew them", "plain"},
			{400, "KmsDisabled", "KmsDisabled", "plain"},
			{400, "InvalidParameter", "InvalidParameter", "plain"},
			{503, "ServiceUnavailable", "503", "plain"},
			{403, "AccessDenied", "grant the action", "passes"},
			{403, "AuthorizationError", "grant the action", "passes"},
			{403, "InvalidClientTokenId", "rejected the credentials", "setup"},
			{403, "SignatureDoesNotMatch", "rejected the credentials", "setup"},
		} {
			m.refuse(c.status, c.code, "x-amz-security-token:hunter2")
			m.requests.Store(0)
			err := transporttest.Publish(t, transport, transporttest.Message(topic))
			transporttest.RequireUnavailable(t, err, c.remedy)
			assert.EqualValues(t, 1, m.requests.Load(), c.code)

			switch checked := transport.Check(t.Context()); c.check {
			case "passes":
				require.NoError(t, checked)
			case "setup":
				transporttest.RequireSetup(t, checked, c.remedy)
				assert.NotContains(t, err.Error()+checked.Error(), "hunter2")
			default:
				require.ErrorContains(t, checked, c.remedy)
				require.NotErrorIs(t, checked, evtoutbox.ErrSetup)
			}
		}
		m.refuse(http.StatusRequestEntityTooLarge, "", "")
		transporttest.RequirePermanent(t, transporttest.Publish(t, transport, transporttest.Message(topic)), "too large")
	})
}

func TestAFailedEntryFailsOnlyItsMessage(t *testing.T) {
	onBoth(t, func(t *testing.T, service string) {
		m := newMock(t, service)
		transport := open(t, m.config, m.address)
		succeeds := func(t testing.TB, err error, _ string) { require.NoError(t, err) }
		cases := []struct {
			body, text string
			require    func(testing.TB, error, string)
		}{
			{"good", "", succeeds},
			{"Receiver InternalError", "InternalError", transporttest.RequireUnavailable},
			{"Sender RequestThrottled", "lower the rate", transporttest.RequireUnavailable},
			{"Sender KMSAccessDenied", "KMSAccessDenied", transporttest.RequireUnavailable},
			{"Sender InvalidMessageContents", "InvalidMessageContents", transporttest.RequirePermanent},
			{"Sender InvalidParameterValue", "InvalidParameterValue", transporttest.RequirePlain},
			{"omitted", "does not mention", transporttest.RequireUnavailable},
		}
		errs := make([]error, 10*len(cases))
		var running sync.WaitGroup
		for i := range errs {
			msg := transporttest.Message(topic)
			msg.Payload = []byte(cases[i%len(cases)].body)
			running.Go(func() { errs[i] = transporttest.Publish(t, transport, msg) })
		}
		running.Wait()
		for i, err := range errs {
			cases[i%len(cases)].require(t, err, cases[i%len(cases)].text)
		}
		assert.Less(t, int(m.requests.Load()), len(errs), "they shared requests")
	})
}

func TestCredentials(t *testing.T) {
	onBoth(t, func(t *testing.T, service string) {
		m := newMock(t, service)
		var fetches atomic.Int64
		m.config.Credentials = aws.NewCredentialsCache(aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			if fetches.Add(1) == 1 {
				return aws.Credentials{}, &smithy.OperationError{ServiceID: "STS", Err: &smithy.GenericAPIError{Code: "AccessDenied"}}
			}
			return aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret"}, nil
		}))
		transport := open(t, m.config, m.address)
		require.ErrorContains(t, transport.Check(t.Context()), "STS", "a role that cannot be assumed is not one that may only send")

		m.refuse(403, "ExpiredToken", "")
		transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, transporttest.Message(topic)), "expired")
		m.refusal.Store(nil)
		require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)))
		assert.EqualValues(t, 3, fetches.Load(), "expired ones are fetched again")
	})
}

func TestAnUntrustedCertificateStopsTheStart(t *testing.T) {
	onBoth(t, func(t *testing.T, service string) {
		transport := open(t, awstest.Config("https://"+transporttest.UntrustedTLS(t)), newMock(t, service).address)
		transporttest.RequireSetup(t, transport.Check(t.Context()), "not trusted")
	})
}

func TestAQueuesOwnHostIsTheEndpoint(t *testing.T) {
	m := newMock(t, "sqs")
	m.config.BaseEndpoint, m.config.HTTPClient = nil, onlyTo(m.addr)
	require.NoError(t, transporttest.Publish(t, open(t, m.config, m.address), transporttest.Message(topic)))
}

// onlyTo is a client that reaches no other host, should its test fail.
type onlyTo string

func (addr onlyTo) Do(req *http.Request) (*http.Response, error) {
	if req.URL.Host != string(addr) {
		return nil, http.ErrNotSupported
	}
	return http.DefaultClient.Do(req)
}

func TestLinks(t *testing.T) {
	skipIfShort(t)
	connect := func(t *testing.T) (transport, *testkit.Proxy) {
		m := newMock(t, "sqs")
		proxy := testkit.NewProxy(t, m.addr)
		transport := open(t, awstest.Config("http://"+proxy.Addr()), m.address)
		require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)))
		return transport, proxy
	}
	transporttest.AtOnce(t, map[string]func(*testing.T){
		"a silent one is replaced": func(t *testing.T) {
			transport, proxy := connect(t)
			transporttest.RequireResumes(t, proxy, func(ctx context.Context) error { return transport.Publish(ctx, transporttest.Message(topic)) })
		},
		"a busy endpoint is not silent": func(t *testing.T) {
			m, posts := newMock(t, "sqs"), new(atomic.Int64)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost { // The first takes longer than the allowance.
					time.Sleep(map[bool]time.Duration{true: 5 * time.Second, false: 3 * time.Second}[posts.Add(1) == 1])
				}
				m.ServeHTTP(w, r)
			}))
			defer server.Close()
			msgs := []evtoutbox.ClaimedMessage{transporttest.Message(topic), transporttest.Message(topic)}
			require.NoError(t, transporttest.Concurrently(2, open(t, awstest.Config(server.URL), m.address).Publish)(t.Context(), msgs))
		},
		"a slow one gets more time": func(t *testing.T) {
			transport, proxy := connect(t)
			msg := transporttest.Message(topic)
			msg.Payload = make([]byte, 750_000)
			proxy.Throttle(200_000) // It takes five seconds.
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			for err := transport.Publish(ctx, msg); err != nil; err = transport.Publish(ctx, msg) {
				transporttest.RequireUnavailable(t, err, "silent")
			}
		},
	})
}
