package mongodb_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/dns"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func TestConnectCommitsWithAMajorityUnlessTheURLSaysOtherwise(t *testing.T) {
	t.Parallel()
	url := mongotest.Database(t)
	for query, want := range map[string]string{"": `"majority"`, "&w=1": `{"$numberInt":"1"}`} {
		var concern string
		client, err := mongodb.Connect(url+query, options.Client().SetMonitor(&event.CommandMonitor{
			Started: func(_ context.Context, e *event.CommandStartedEvent) {
				concern = e.Command.Lookup("writeConcern", "w").String()
			},
		}))
		require.NoError(t, err)
		_, err = client.Database(connect(t, url).Name()).Collection("orders").InsertOne(t.Context(), bson.M{})
		require.NoError(t, err)
		assert.Equal(t, want, concern)
		require.NoError(t, client.Disconnect(t.Context()))
	}
}

func TestConnectNeedsNoServer(t *testing.T) {
	t.Parallel()
	proxy := testkit.NewProxy(t, "")
	proxy.Cut()
	client, err := mongodb.Connect("mongodb://" + proxy.Addr())
	require.NoError(t, err)
	require.NoError(t, client.Disconnect(t.Context()))
}

func TestConnectNamesTheFaultInAURLAndNoPassword(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"mongodb://127.0.0.1/shop?maxPoolSize=many": `"maxPoolSize"`,
		"mongodb://127.0.0.1/shop?ssl_ca_certs=ca":  "option ssl_ca_certs",
		"mongodb://127.0.0.1/shop?tlsCRLFile=crl":   "option tlsCRLFile",
		"mongodb://ann:hunter2/shop":                "USER:PASSWORD@HOST",
		"mongodb://ann:hun:ter2/shop":               "USER:PASSWORD@HOST",
		"mongodb://ann:%hunter2@127.0.0.1/shop":     "percent-encoded",
		"postgres://ann:hunter2@127.0.0.1/shop":     "mongodb://",
	} {
		_, err := mongodb.Connect(url)
		require.ErrorIs(t, err, evtoutbox.ErrSetup, url)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hu")
	}
}

func TestConnectTakesAFailedLookupForAnOutage(t *testing.T) {
	system := *dns.DefaultResolver
	t.Cleanup(func() { *dns.DefaultResolver = system })
	down := &net.DNSError{Err: "server misbehaving", IsTemporary: true}
	dns.DefaultResolver.LookupSRV = func(string, string, string) (string, []*net.SRV, error) { return "", nil, down }
	dns.DefaultResolver.LookupTXT = func(string) ([]string, error) { return nil, down }

	_, err := mongodb.Connect("mongodb+srv://ann:hunter2@db.shop.invalid/shop?srvMaxHosts=2")
	require.EqualError(t, err, "DNS gave no usable SRV record for db.shop.invalid")
	require.NotErrorIs(t, err, evtoutbox.ErrSetup)
	_, err = mongodb.Connect("mongodb+srv://db.shop.invalid:27017/shop")
	require.ErrorIs(t, err, evtoutbox.ErrSetup)
}
