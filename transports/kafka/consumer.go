package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	// A silent connection shows only when a reply is overdue, so requests must be short.
	fetchWait      = 500 * time.Millisecond
	heartbeatEvery = time.Second

	// A group stands still for a whole session timeout when it waits for a member that is gone:
	// one that was killed, or whose join or leave was lost with a frozen coordinator. franz-go
	// also retries a dead coordinator for that long. Its default is 45 s, where ten missed
	// heartbeats are enough, since a member that is dropped by mistake only causes duplicates.
	sessionTimeout      = 10 * time.Second
	franzSessionTimeout = 45 * time.Second

	// commitRetry is how soon a failed commit is tried again if no records come.
	commitRetry = time.Second

	// A member can leave only after any rebalance in progress. If it gives up sooner, its
	// partitions wait for the session timeout.
	leaveTimeout = 10 * time.Second

	watchEvery   = time.Second
	watchTimeout = 5 * time.Second
	warnEvery    = time.Minute
)

// A consumer is a client of the receiver's own, and a member of the group.
type consumer struct {
	client, given *kgo.Client
	logger        *slog.Logger
	marks         *offsetMarks
	cancel        func()
}

func newConsumer(given *kgo.Client, session time.Duration, logger *slog.Logger) (*consumer, error) {
	ctx, cancel := context.WithCancel(given.Context())
	marks := new(offsetMarks)
	client, err := ownClient(ctx, given, append(consumerOptions(given, session), marks.options(given)...)...)
	if err != nil {
		cancel()
		return nil, err
	}
	c := &consumer{client: client, given: given, logger: logger, marks: marks, cancel: cancel}
	go c.watch(ctx)
	return c, nil
}

// sessionTimeoutFor shortens only franz-go's default. A static member keeps that too, since it
// is meant to outlast a restart.
func sessionTimeoutFor(given *kgo.Client) time.Duration {
	timeout := valueOf[time.Duration](given, kgo.SessionTimeout)
	if timeout == franzSessionTimeout && valueOf[string](given, kgo.InstanceID) == "" {
		return sessionTimeout
	}
	return timeout
}

func consumerOptions(given *kgo.Client, session time.Duration) []kgo.Opt {
	options := []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DisableAutoCommit(), kgo.MetadataMaxAge(metadataEvery),
		kgo.FetchMaxWait(min(valueOf[time.Duration](given, kgo.FetchMaxWait), fetchWait)),
		kgo.HeartbeatInterval(min(valueOf[time.Duration](given, kgo.HeartbeatInterval), heartbeatEvery)),
		kgo.ConsumeTopics(valueOf[[]string](given, kgo.ConsumeTopics)...),
		kgo.ConsumeExcludeTopics(valueOf[[]string](given, kgo.ConsumeExcludeTopics)...),
		kgo.Balancers(valueOf[[]kgo.GroupBalancer](given, kgo.Balancers)...),
		kgo.WithDecompressor(valueOf[kgo.Decompressor](given, kgo.WithDecompressor)),
		copyOption(given, kgo.ConsumerGroup), copyOption(given, kgo.GroupProtocol), kgo.SessionTimeout(session), copyOption(given, kgo.RebalanceTimeout),
		copyOption(given, kgo.ConsumeStartOffset), copyOption(given, kgo.ConsumeResetOffset), copyOption(given, kgo.FetchMinBytes),
		copyOption(given, kgo.FetchMaxPartitionBytes), copyOption(given, kgo.MaxConcurrentFetches), copyOption(given, kgo.MaxDecompressBatchBytes),
	}
	options = slices.Concat(options, flagsOf(given, kgo.ConsumeRegex, kgo.DisableFetchSessions, kgo.BalanceRacks), flagsOf(given, kgo.ServerSideBalancer))
	if id := valueOf[string](given, kgo.InstanceID); id != "" {
		options = append(options, kgo.InstanceID(id))
	}
	type callback = func(context.Context, *kgo.Client, map[string][]int32)
	for _, option := range []func(callback) kgo.GroupOpt{kgo.OnPartitionsAssigned, kgo.OnPartitionsRevoked, kgo.OnPartitionsLost} {
		if call := valueOf[callback](given, option); call != nil {
			// With our client, a callback could commit records that the inbox does not have.
			options = append(options, option(func(ctx context.Context, _ *kgo.Client, partitions map[string][]int32) { call(ctx, given, partitions) }))
		}
	}
	return options
}

// close passes the partitions to the rest of the group, if it can be reached in time.
func (c *consumer) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	_ = c.client.LeaveGroupContext(ctx)
	c.cancel()
	go c.client.Close()
}

func (c *consumer) poll(ctx context.Context, limit int, briefly bool) kgo.Fetches {
	if briefly {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, commitRetry)
		defer cancel()
	}
	return c.client.PollRecords(ctx, limit)
}

// stuckOn returns a fetch error that the client cannot recover from, and logs any others.
func (c *consumer) stuckOn(ctx context.Context, fetches kgo.Fetches) (stuck error) {
	fetches.EachError(func(topic string, partition int32, err error) {
		switch {
		case isBareContextError(err), errors.Is(err, kgo.ErrClientClosed):
		case errors.Is(err, kerr.InvalidSessionTimeout):
			stuck = cmp.Or(stuck, fmt.Errorf("the brokers refuse a session timeout of %s; set kgo.SessionTimeout within their group.min.session.timeout.ms and max: %w",
				valueOf[time.Duration](c.client, kgo.SessionTimeout), err))
		case errors.Is(err, kerr.UnknownTopicID):
			stuck = cmp.Or(stuck, fmt.Errorf("the topic %q was deleted: %w", topic, err))
		// franz-go does not export the second error.
		case errors.Is(err, kerr.OffsetOutOfRange), err.Error() == "partition has no prior committed offset":
			stuck = evtoutbox.BadSetup(err, "topic %q, partition %d: the group has no offset that is in the log, and the client may not choose one; "+
				"reset the group's offsets, or remove kgo.NoResetOffset and AtCommitted", topic, partition)
		case errors.As(err, new(*kgo.ErrDecompressTooLarge)):
			stuck = evtoutbox.BadSetup(err, "raise kgo.MaxDecompressBatchBytes")
		default:
			c.logger.WarnContext(ctx, "cannot fetch", "topic", topic, "partition", partition, "error", err)
		}
	})
	return stuck
}

// logGaps logs records that expired unread, which the client skips silently. Call it only when
// everything polled earlier has been committed.
func (c *consumer) logGaps(ctx context.Context, fetches kgo.Fetches) {
	committed := sync.OnceValue(c.client.CommittedOffsets)
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) == 0 || p.LogStartOffset <= 0 {
			return
		}
		// Zero is what a partition has until its first commit.
		if next := committed()[p.Topic][p.Partition].Offset; 0 < next && next < p.LogStartOffset && p.LogStartOffset <= p.Records[0].Offset {
			c.logger.ErrorContext(ctx, "records were deleted before they were received; raise the topic's retention",
				"topic", p.Topic, "partition", p.Partition, "from_offset", next, "to_offset", p.LogStartOffset-1)
		}
	})
}

// commit leaves out partitions that have passed to another member meanwhile.
func (c *consumer) commit(ctx context.Context) (ok bool) {
	err := receiverkit.Await(ctx, func() error { return c.client.CommitUncommittedOffsets(kgo.PreCommitFnContext(ctx, c.marks.add)) })
	if err != nil {
		c.logger.WarnContext(ctx, "cannot commit offsets; trying again", "error", err)
	}
	return err == nil
}

// watch logs an outage or a missing topic, which the client retries silently. Its requests also
// detect a silent connection while the client waits up to a minute to join the group.
func (c *consumer) watch(ctx context.Context) {
	var warned time.Time
	for receiverkit.Sleep(ctx, watchEvery) {
		if err := c.checkCluster(ctx); err == nil {
			warned = time.Time{}
		} else if ctx.Err() == nil && time.Since(warned) >= warnEvery {
			warned = time.Now()
			c.logger.WarnContext(ctx, "cannot receive; trying again", "error", err)
		}
	}
}

func (c *consumer) checkCluster(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	toCoordinator := kmsg.NewPtrOffsetFetchRequest()
	toCoordinator.Group, toCoordinator.Topics = valueOf[string](c.given, kgo.ConsumerGroup), []kmsg.OffsetFetchRequestTopic{}
	if _, err := toCoordinator.RequestWith(ctx, c.client); err != nil {
		c.client.ForceMetadataRefresh() // The client looks for a new coordinator once the old one is gone from the metadata.
		return fmt.Errorf("the group's coordinator does not answer: %w", err)
	}
	if valueOf[bool](c.given, kgo.ConsumeRegex) {
		return nil
	}
	wanted := c.client.GetConsumeTopics()
	added := slices.DeleteFunc(c.given.GetConsumeTopics(), func(topic string) bool { return slices.Contains(wanted, topic) })
	c.client.AddConsumeTopics(added...)

	cluster, err := describeTopics(ctx, c.client, wanted)
	if err != nil {
		return fmt.Errorf("no broker answers: %w", err)
	}
	for _, topic := range cluster.Topics {
		if topic.Topic != nil && topic.ErrorCode == kerr.UnknownTopicOrPartition.Code {
			return fmt.Errorf("there is no topic %q; create it", *topic.Topic)
		}
	}
	return nil
}

func describeTopics(ctx context.Context, client *kgo.Client, names []string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // Nil would ask for all.
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request.RequestWith(ctx, client)
}
