// Package driver adds Amazon SNS to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/awskit/awsdriver"
	"github.com/evtoutbox/outbox/transports/sns"
)

// Driver opens a topic's ARN.
func Driver() driverkit.Driver {
	return awsdriver.Complete(driverkit.Driver{
		Name: "SNS", Schemes: []string{"arn"}, Form: "arn:aws:sns:REGION:ACCOUNT:TOPIC", System: "aws.sns",
		Syntax:        driverkit.FilePath, // Like a path, an ARN has no host and no secret.
		OpenTransport: open,
	})
}

func open(req driverkit.TransportRequest) (*driverkit.Transport, error) {
	topic, _ := arn.Parse(req.URL.Raw) // New says what is wrong with it.
	if topic.Service == "sqs" {
		return nil, evtoutbox.BadSetting("URL", "is a queue's ARN; give the queue's URL, such as https://sqs.REGION.amazonaws.com/ACCOUNT/QUEUE")
	}
	config, err := awsdriver.Load(req, topic.Region)
	if err != nil {
		return nil, err
	}
	transport, err := sns.New(config, sns.Config{TopicARN: req.URL.Raw})
	if err != nil {
		return nil, driverkit.BadURL("URL", err)
	}
	return &driverkit.Transport{
		Transport: transport, Name: req.URL.Raw, Endpoint: req.Flags["aws-endpoint"], Close: func() { _ = transport.Close() },
	}, nil
}
