package natsjs

import (
	"context"
	"reflect"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// jetStreamOf returns what made the consumer, or nil if that is not the client's own
// type. The client has no method for it, and without the connection a receiver could
// only wait out minutes of silence. The tests fail if the field is renamed.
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

// consumerOn returns the consumer, which js made, as reached through conn.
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
