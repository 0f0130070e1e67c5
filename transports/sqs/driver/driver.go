// Package driver adds Amazon SQS to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"net/url"
	"path"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/awskit/awsdriver"
	"github.com/evtoutbox/outbox/transports/sqs"
	"github.com/evtoutbox/outbox/transports/sqs/internal/address"
)

// Driver opens a queue's https:// URL on one of SQS's hosts, and an sqs:// URL on any host.
func Driver() driverkit.Driver {
	return awsdriver.Complete(driverkit.Driver{
		Name: "SQS", Schemes: []string{"sqs"}, Form: "sqs://HOST/ACCOUNT/QUEUE", System: "aws_sqs",
		Recognizes: recognizes, OpenTransport: open,
	})
}

func region(rawURL string) (name string) {
	if u, err := url.Parse(rawURL); err == nil && (u.Scheme == "https" || u.Scheme == "http") {
		name, _ = address.Region(u.Hostname())
	}
	return name
}

// recognizes claims the URLs on SQS's hosts, none of which can be a webhook.
func recognizes(rawURL string) bool { return region(rawURL) != "" }

func open(req driverkit.TransportRequest) (*driverkit.Transport, error) {
	if len(req.URL.Hosts) > 1 || req.URL.User != nil || len(req.URL.Query) > 0 {
		return nil, evtoutbox.BadSetting("URL", "takes one host, and no login or query, for SQS; give credentials in AWS's standard ways")
	}
	queueURL := "https://" + req.URL.Hosts[0] + "/" + req.URL.Path
	config, err := awsdriver.Load(req, region(queueURL))
	if err != nil {
		return nil, err
	}
	transport, err := sqs.New(config, sqs.Config{QueueURL: queueURL})
	if err != nil {
		return nil, driverkit.BadURL("URL", err)
	}
	return &driverkit.Transport{
		Transport: transport, Name: "sqs://" + evtoutbox.CleanErrorText(req.URL.Hosts[0]+path.Join("/", req.URL.Path)),
		Endpoint: req.Flags["aws-endpoint"], Close: func() { _ = transport.Close() },
	}, nil
}
