package kafka

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Connect returns a client for a URL such as "kafka://a:9092,b:9092". The port is 9092
// by default. The cluster need not be up. Pass TLS, a login and a receiver's group as
// options. The caller closes the client.
func Connect(url string, options ...kgo.Opt) (*kgo.Client, error) {
	hosts, ok := strings.CutPrefix(url, "kafka://")
	seeds := strings.Split(strings.TrimSuffix(hosts, "/"), ",")
	for _, seed := range seeds {
		ok = ok && hostPattern.MatchString(seed)
	}
	if !ok { // The URL is not quoted, since it may hold a password.
		return nil, fmt.Errorf("kafka: %w", evtoutbox.BadSetting("URL", "is not like kafka://HOST:PORT,HOST:PORT; "+
			"give a login with kgo.SASL, and any other setting as an option"))
	}
	defaults := append(quickRetries(), kgo.SeedBrokers(seeds...), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	client, err := kgo.NewClient(append(defaults, options...)...)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", evtoutbox.BadSetup(err, "check the URL and the options"))
	}
	return client, nil
}

var hostPattern = regexp.MustCompile(`^(\[[^\]@]+\]|[^\s:@/?#\[\]]+)(:\d{1,5})?$`)
