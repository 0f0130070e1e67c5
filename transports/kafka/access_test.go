//go:build unix

package kafka_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

// A guarded broker checks logins and ACLs. Its seeds are the superuser's.
type guarded struct{ *kafkatest.Cluster }

func TestAccess(t *testing.T) {
	t.Parallel()
	g := guarded{kafkatest.NewCluster(t, kafkatest.Options{
		Listeners: []kafkatest.Listener{{Name: "USERS", Protocol: "SASL_PLAINTEXT"}},
		Settings: []string{
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
			"listener.name.users.sasl.enabled.mechanisms=PLAIN", "listener.name.users.plain.connections.max.reauth.ms=3000",
			"listener.name.users.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required " +
				`user_late="right" user_revoked="right" user_reader="right" user_changed="right";`,
		},
	})}
	transporttest.AtOnce(t, map[string]func(*testing.T){
		"granted_late": g.testGrantedLate, "revoked": g.testRevoked, "receiver": g.testReceiverGrantedLate, "password": g.testWrongPassword,
	})
}

// as returns the topic as a user reaches it, and their login.
func (g guarded) as(user string, topic testTopic) (testTopic, kgo.Opt) {
	topic.brokers = g.Listeners["USERS"]
	return topic, kgo.SASL(plain.Auth{User: user, Pass: "right"}.AsMechanism())
}

func (g guarded) grant(t *testing.T, user string, operation kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) (revoke func()) {
	reply, err := (&kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + user, Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
	}}}).RequestWith(t.Context(), g)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(reply.Results[0].ErrorCode))
	return func() {
		reply, err := (&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
			ResourceType: kind, ResourceName: &name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		}}}).RequestWith(t.Context(), g)
		require.NoError(t, err)
		require.Len(t, reply.Results[0].MatchingACLs, 1)
	}
}

func (g guarded) testGrantedLate(t *testing.T) {
	topic := newTopic(t, g.Seeds, 1)
	theirs, login := g.as("late", topic)
	transport, msg := newTransport(t, plainClient(t, theirs, login)), transporttest.Message(topic.name)
	transporttest.Eventually(t, func() bool { return transport.Check(t.Context()) == nil }) // A broker's first login is slow.
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), "grant the user WRITE")
	g.grant(t, "late", kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, topic.name)
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), "grant the user WRITE")
	g.grant(t, "late", kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, topic.name)
	publishOnce(t, transport, msg)
	assert.Len(t, topic.records(t), 1)
}

func (g guarded) testRevoked(t *testing.T) {
	topic := newTopic(t, g.Seeds, 1)
	theirs, login := g.as("revoked", topic)
	transport, msg := newTransport(t, plainClient(t, theirs, login)), transporttest.Message(topic.name)
	revoke := g.grant(t, "revoked", kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, topic.name)
	publishOnce(t, transport, msg)
	stored := 1
	revoke()
	transporttest.Eventually(t, func() bool {
		err := transporttest.Publish(t, transport, msg)
		if err == nil {
			stored++
		}
		return err != nil
	})
	// A topic that is new to the client has it read the metadata, where the first is now refused too.
	for _, name := range []string{"another", topic.name} {
		transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, transporttest.Message(name)), "grant the user WRITE")
	}
	g.grant(t, "revoked", kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, topic.name)
	publishOnce(t, transport, msg)
	assert.Len(t, topic.records(t), stored+1)
}

func (g guarded) testReceiverGrantedLate(t *testing.T) {
	topic, inbox := newTopic(t, g.Seeds, 1), transporttest.NewInbox(t)
	send(t, topic, 2)
	theirs, login := g.as("reader", topic)
	noGroup, noTopic := &spotter{text: "GROUP_AUTHORIZATION_FAILED"}, &spotter{text: "TOPIC_AUTHORIZATION_FAILED"}
	logger := slog.New(slog.NewMultiHandler(slog.NewTextHandler(noGroup, nil), slog.NewTextHandler(noTopic, nil)))
	transporttest.Start(t, plainReceiver(t, theirs, inbox, logger, login))
	transporttest.Eventually(t, noTopic.seen.Load)
	revoke := g.grant(t, "reader", kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, topic.name)
	transporttest.Eventually(t, noGroup.seen.Load)
	g.grant(t, "reader", kmsg.ACLOperationRead, kmsg.ACLResourceTypeGroup, topic.name)
	inbox.Await(t, 2)

	noTopic.seen.Store(false)
	revoke()
	transporttest.Eventually(t, noTopic.seen.Load)
	send(t, topic, 1)
	g.grant(t, "reader", kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, topic.name)
	inbox.Await(t, 3)
}

// The broker has each connection log in again every three seconds.
func (g guarded) testWrongPassword(t *testing.T) {
	topic := newTopic(t, g.Seeds, 1)
	g.grant(t, "changed", kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, topic.name)
	var wrong atomic.Bool
	theirs, _ := g.as("changed", topic)
	transport := newTransport(t, plainClient(t, theirs, kgo.SASL(plain.Plain(func(context.Context) (plain.Auth, error) {
		return plain.Auth{User: "changed", Pass: map[bool]string{false: "right", true: "wrong"}[wrong.Load()]}, nil
	}))))
	msg := transporttest.Message(topic.name)
	publishOnce(t, transport, msg)
	wrong.Store(true)
	transporttest.Eventually(t, func() bool {
		err := transporttest.PublishWithin(t, 2*time.Second, transport, msg)
		if err != nil {
			transporttest.RequireUnavailable(t, err, "")
		}
		return errors.Is(err, kerr.SaslAuthenticationFailed)
	})
	transporttest.Eventually(t, func() bool { return errors.Is(transport.Check(t.Context()), evtoutbox.ErrSetup) })
	wrong.Store(false)
	publishOnce(t, transport, msg)
}
