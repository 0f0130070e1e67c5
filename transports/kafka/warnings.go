package kafka

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	minInSync       = "min.insync.replicas"
	uncleanElection = "unclean.leader.election.enable"
)

// Warnings names the topics on which one broker's failure can lose an acknowledged
// record. It looks at all that have the TopicPrefix and that the user may describe,
// since it cannot know which will be used.
func (t *Transport) Warnings(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	client := t.current.Load().client
	cluster, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	if err != nil {
		return nil
	}
	var single, replicated []string
	for _, topic := range cluster.Topics {
		switch {
		case topic.Topic == nil || len(topic.Partitions) == 0 || !strings.HasPrefix(*topic.Topic, t.cfg.TopicPrefix):
		case t.cfg.TopicPrefix == "" && strings.HasPrefix(*topic.Topic, "_"): // By custom, the topics of Kafka's own tools.
		case len(topic.Partitions[0].Replicas) > 1:
			replicated = append(replicated, *topic.Topic)
		case len(cluster.Brokers) > 1:
			single = append(single, *topic.Topic)
		}
	}
	having := topicsBySetting(ctx, client, replicated)
	return slices.Concat(
		warning(single, "one replica", "so a broker's failure can lose acknowledged messages; raise the replication factor to 3"),
		warning(having[minInSync+"=1"], minInSync+"=1",
			"so a message may be acknowledged by one broker and lost with it; set it to 2 or more, with 3 replicas"),
		warning(having[uncleanElection+"=true"], uncleanElection+"=true",
			"so a replica that lacks acknowledged messages can become the leader; set it to false"),
	)
}

// topicsBySetting has keys such as "min.insync.replicas=1". It leaves out the topics
// whose settings the user may not read.
func topicsBySetting(ctx context.Context, client *kgo.Client, topics []string) map[string][]string {
	if len(topics) == 0 {
		return nil
	}
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{minInSync, uncleanElection},
		})
	}
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil
	}
	having := map[string][]string{}
	for _, topic := range reply.Resources {
		for _, config := range topic.Configs {
			if topic.ErrorCode == 0 && config.Value != nil {
				setting := config.Name + "=" + strings.ToLower(*config.Value)
				having[setting] = append(having[setting], topic.ResourceName)
			}
		}
	}
	return having
}

// warning is one line, however many topics there are.
func warning(topics []string, weakness, consequence string) []string {
	const mostNamed = 5
	if len(topics) == 0 {
		return nil
	}
	slices.Sort(topics)
	subject := "the topics " + strings.Join(topics[:min(len(topics), mostNamed)], ", ")
	switch {
	case len(topics) == 1:
		subject = "the topic " + topics[0] + " has"
	case len(topics) > mostNamed:
		subject += fmt.Sprintf(" and %d more have", len(topics)-mostNamed)
	default:
		subject += " have"
	}
	return []string{fmt.Sprintf("kafka: %s %s, %s", subject, weakness, consequence)}
}
