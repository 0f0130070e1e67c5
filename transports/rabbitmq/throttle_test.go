package rabbitmq

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// twoQueues is an exchange on a test's clock. One queue takes everything, and one has
// so much room.
type twoQueues struct {
	throttle throttle

	mu     sync.Mutex
	room   int
	copies map[string]int
}

func (q *twoQueues) publish(t *testing.T, id string) error {
	return q.throttle.publish(t.Context(), "orders", id, func() error {
		q.mu.Lock()
		q.copies[id]++
		full := q.room == 0
		q.room = max(q.room-1, 0)
		q.mu.Unlock()
		time.Sleep(time.Millisecond)
		if full {
			return errNacked
		}
		return nil
	})
}

// probe offers the first message that is due, twice a second, until one is confirmed.
func (q *twoQueues) probe(t *testing.T, due []time.Time, until time.Time) (confirmed bool) {
	for ; time.Now().Before(until); time.Sleep(500 * time.Millisecond) {
		i := slices.IndexFunc(due, func(at time.Time) bool { return !at.After(time.Now()) })
		if i < 0 {
			continue
		}
		err := q.publish(t, strconv.Itoa(i))
		if err == nil {
			return true
		}
		due[i] = time.Now().Add(2 * time.Second)
		if retry, ok := errors.AsType[*evtoutbox.RetryAfterError](err); ok {
			due[i] = time.Now().Add(retry.Delay)
		}
	}
	return false
}

func TestOutageOfAFullQueueMakesFewCopies(t *testing.T) {
	for _, c := range []struct {
		backlog, copies int
		full, resumesIn time.Duration
	}{
		{backlog: 1, full: 30 * time.Second, copies: 4, resumesIn: 32 * time.Second},
		{backlog: 1, full: time.Hour, copies: 12, resumesIn: 15 * time.Minute},
		{backlog: 1, full: 24 * time.Hour, copies: 12 + 23*4, resumesIn: 15 * time.Minute},
		{backlog: 1000, full: 30 * time.Second, copies: 4, resumesIn: 10 * time.Second},
		{backlog: 1000, full: time.Hour, copies: 12, resumesIn: 15 * time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			q, due := &twoQueues{copies: map[string]int{}}, make([]time.Time, c.backlog)
			require.False(t, q.probe(t, due, time.Now().Add(c.full)))
			assert.LessOrEqual(t, slices.Max(slices.Collect(maps.Values(q.copies))), c.copies, "%+v", c)
			q.room = 1
			assert.True(t, q.probe(t, due, time.Now().Add(c.resumesIn)), "%+v", c)
		})
	}
}

func TestOutageOfAFullQueueEndsWithARetryOrANewMessage(t *testing.T) {
	for _, next := range []string{"0", "new"} {
		synctest.Test(t, func(t *testing.T) {
			q := &twoQueues{copies: map[string]int{}}
			require.False(t, q.probe(t, make([]time.Time, 1), time.Now().Add(time.Hour)))
			q.room = 1
			require.NoError(t, q.publish(t, next))
		})
	}
}

func TestOutageOfAQueueWithLittleRoomDoesNotCopyTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &twoQueues{copies: map[string]int{}}
		burst := func(name string, count int) (sent int) {
			before := len(q.copies)
			var publishing sync.WaitGroup
			for i := range count {
				publishing.Go(func() { _ = q.publish(t, name+strconv.Itoa(i)) })
			}
			publishing.Wait()
			return len(q.copies) - before
		}
		require.ErrorIs(t, q.publish(t, "first"), errNacked)
		assert.Zero(t, burst("while full", 1000))

		q.room = 20
		require.NoError(t, q.publish(t, "first"))
		assert.InDelta(t, 30, burst("little room", 1000), 10, "all that fit, and at most as many again")

		q.room = 5000
		time.Sleep(time.Second)
		require.NoError(t, q.publish(t, "second"))
		began := time.Now()
		assert.Equal(t, 2000, burst("much room", 2000))
		assert.LessOrEqual(t, time.Since(began), 11*time.Millisecond, "eleven round trips")
		assert.Empty(t, q.throttle.topics)
	})
}

// The reasons are RabbitMQ 4.2's own.
func TestClassifiedChannelErrors(t *testing.T) {
	closed := func(code int, reason string) error { return &amqp.Error{Code: code, Reason: reason, Server: true} }

	topic, _ := forbiddenTopic(closed(amqp.AccessRefused, "ACCESS_REFUSED - write access to topic 'it's.*' in exchange 'events' in vhost '/' refused for user 'relay'"))
	assert.Equal(t, "it's.*", topic)
	_, named := forbiddenTopic(closed(amqp.AccessRefused, "ACCESS_REFUSED - write access to exchange 'events' in vhost '/' refused for user 'relay'"))
	assert.False(t, named)

	err := new(Transport).classify("orders", closed(amqp.PreconditionFailed, "PRECONDITION_FAILED - a plug-in's own reason"))
	require.ErrorContains(t, err, "own reason")
	assert.NotErrorIs(t, err, evtoutbox.ErrPermanent)
}
