package sqs

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/awskit"
	"github.com/evtoutbox/outbox/transports/sqs/internal/address"
)

// A queue is a client, and the one queue that it is for.
type queue struct {
	link      *awskit.Link
	client    *awssqs.Client
	url, name string
}

var queuePath = regexp.MustCompile(`^/.+/([\w-]{1,80}|[\w-]{1,75}\.fifo)$`)

func newQueue(config aws.Config, queueURL string) (*queue, error) {
	u, err := url.Parse(queueURL)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" || !queuePath.MatchString(u.Path) {
		return nil, fmt.Errorf("sqs: %w", evtoutbox.BadSetting("QueueURL", "is not a queue's URL, such as https://sqs.REGION.amazonaws.com/ACCOUNT/QUEUE"))
	}
	region, usual := address.Region(u.Hostname())
	if config.Region = cmp.Or(region, config.Region); config.Region == "" {
		return nil, fmt.Errorf("sqs: %w", evtoutbox.BadSetting("QueueURL", "names no region; set one, as in AWS_REGION"))
	}
	q := &queue{link: awskit.NewLink(config), url: queueURL, name: queuePath.FindStringSubmatch(u.Path)[1]}
	q.client = awssqs.NewFromConfig(q.link.Config(), func(options *awssqs.Options) {
		// The SDK ignores the URL's host, and would take an emulator's messages to AWS.
		if options.BaseEndpoint == nil && !usual {
			options.BaseEndpoint = new(u.Scheme + "://" + u.Host)
		}
	})
	return q, nil
}
