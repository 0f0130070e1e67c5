//go:build unix

package polyglot

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func (d deposit) message() evtoutbox.Message {
	payload, _ := json.Marshal(d)
	return evtoutbox.Message{Topic: topic, Key: "account-" + d.Account, Payload: payload, Headers: map[string]string{"Producer": "go"}}
}

func goOnPostgres(t *testing.T, url string) producer {
	t.Helper()
	ctx := t.Context()
	conn, err := pgx.Connect(ctx, url)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close(context.Background()) })
	outbox, err := postgres.NewProducer(postgres.Config{})
	require.NoError(t, err)
	return func(d deposit) error {
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			err := tx.QueryRow(ctx, "UPDATE accounts SET balance = balance + $2, version = version + 1 WHERE id = $1 RETURNING version",
				d.Account, d.Amount).Scan(&d.Version)
			if err == nil {
				_, err = outbox.Enqueue(ctx, tx, d.message())
			}
			return err
		})
	}
}

func goOnMongoDB(t *testing.T, url string) producer {
	t.Helper()
	parsed, err := connstring.Parse(url)
	require.NoError(t, err)
	client, err := mongo.Connect(options.Client().ApplyURI(url))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	session, err := client.StartSession()
	require.NoError(t, err)
	t.Cleanup(func() { session.EndSession(context.Background()) })
	outbox, err := mongodb.NewProducer(parsed.Database, mongodb.Config{})
	require.NoError(t, err)
	accounts := client.Database(parsed.Database).Collection("accounts")
	return func(d deposit) error {
		_, err := session.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
			var account struct{ Version int }
			err := accounts.FindOneAndUpdate(ctx, bson.M{"_id": d.Account}, bson.M{"$inc": bson.M{"balance": d.Amount, "version": 1}},
				options.FindOneAndUpdate().SetReturnDocument(options.After)).Decode(&account)
			if err != nil {
				return nil, err
			}
			d.Version = account.Version
			return outbox.Enqueue(ctx, session, d.message())
		})
		return err
	}
}
