package natsjs

import (
	"context"
	"reflect"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// jetStreamOf returns the JetStream that made the consumer, or nil if the consumer is a
// wrapper. The client has no method for this, so it reads a private field; the tests fail if
// that is renamed. Without the connection, a receiver would take minutes to notice silence.
func jetStreamOf(consumer jetstream.Consumer) jetstream.JetStream {
	value := reflect.Indirect(reflect.ValueOf(consumer))
	if value.Kind() != reflect.Struct || !value.CanAddr() || consumer.CachedInfo() == nil ||
		value.Type().PkgPath() != reflect.TypeFor[jetstream.Consumer]().PkgPath() {
		return nil
	}
	field := value.FieldByName("js")
	if field.Kind() != reflect.Pointer || field.IsNil() {
		return nil
	}
	js, _ := reflect.TypeAssert[jetstream.JetStream](reflect.NewAt(field.Type().Elem(), field.UnsafePointer()))
	return js
}

// consumerOn returns a handle for the same consumer that uses conn.
func consumerOn(ctx context.Context, conn *nats.Conn, js jetstream.JetStream, consumer jetstream.Consumer) (_ jetstream.Consumer, err error) {
	switch options := js.Options(); {
	case conn == js.Conn():
		return consumer, nil
	case options.Domain != "":
		js, err = jetstream.NewWithDomain(conn, options.Domain)
	case options.APIPrefix != "":
		js, err = jetstream.NewWithAPIPrefix(conn, options.APIPrefix)
	default:
		js, err = jetstream.New(conn)
	}
	if err != nil {
		return nil, err
	}
	info := consumer.CachedInfo()
	return js.Consumer(ctx, info.Stream, info.Name)
}
