package mongodb

import (
	"reflect"
	"sync"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"
)

// The driver has no call to end a dial that hangs, or to change a running
// transaction's read preference. This file is all that reads its unexported fields
// to do so. Each is found by name and type, so with a driver that has changed one, the
// store does without, and the tests of silent links and read preferences fail.

// privateField returns a field of the struct that owner points to. The value is not
// valid if there is no such field.
func privateField(owner any, name string) reflect.Value {
	pointer := reflect.ValueOf(owner)
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
		return reflect.Value{}
	}
	field := pointer.Elem().FieldByName(name)
	if !field.IsValid() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

func private[T any](owner any, name string) (value T, ok bool) {
	if field := privateField(owner, name); field.IsValid() {
		value, ok = field.Interface().(T)
	}
	return value, ok
}

// topologyOf returns the client's servers, and the settings by which it dials them.
func topologyOf(client *mongo.Client) (servers *topology.Topology, settings *topology.Config, ok bool) {
	servers, _ = private[*topology.Topology](client, "deployment")
	settings, ok = private[*topology.Config](servers, "cfg")
	return servers, settings, ok
}

type dial interface{ StopListening() bool } // It ends the dial.

// dialsOf returns the connections that a server's pool is still opening.
func dialsOf(server *topology.Server) (dials []dial) {
	pool, _ := private[any](server, "pool")
	guard, guarded := private[*sync.Cond](pool, "createConnectionsCond")
	connections := privateField(pool, "conns")
	if !guarded || connections.Kind() != reflect.Map {
		return nil
	}
	guard.L.Lock()
	defer guard.L.Unlock()
	for _, connection := range connections.Seq2() {
		opened, _ := private[chan struct{}](connection.Interface(), "connectDone")
		select {
		case <-opened:
		default:
			if opening, ok := private[dial](connection.Interface(), "connectListener"); ok && opened != nil {
				dials = append(dials, opening)
			}
		}
	}
	return dials
}

// readFromPrimary lets a transaction read though it has inherited a preference for
// secondaries, which the driver allows only to its writes.
func readFromPrimary(session *mongo.Session) (restore func()) {
	state, _ := private[any](session, "clientSession")
	inherited, ok := private[*readpref.ReadPref](state, "CurrentRp")
	if !ok || inherited == nil || inherited.Mode() == readpref.PrimaryMode {
		return func() {}
	}
	preference := privateField(state, "CurrentRp")
	preference.Set(reflect.ValueOf(readpref.Primary()))
	return func() { preference.Set(reflect.ValueOf(inherited)) }
}
