package mongotest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ory/dockertest/v3"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/source"
)

// WithAuth is like [Database], on a server that enforces privileges. The URL
// logs in as a user who may do anything. Roles and users outlive the database that
// they are made in, but no other test has its name.
func WithAuth(t testing.TB) string {
	t.Helper()
	serverURL, err := sharedMongoWithAuth()
	mongoProduct.Need(t, err)
	return newMongoDatabase(t, serverURL)
}

var sharedMongoWithAuth = sync.OnceValues(source.Recipe[string]{
	Product: mongoProduct,
	FromBinaries: func(binDir string) (string, string, error) {
		return startMongoWithAuth(func(port int, password string) (func() error, error) {
			return launchGuardedMongoProcess(binDir, port, password)
		})
	},
	FromDocker: func(image source.Image) (string, string, error) {
		return startMongoWithAuth(func(port int, password string) (func() error, error) {
			return launchGuardedMongoContainer(image, port, password)
		})
	},
}.Obtain)

func startMongoWithAuth(launch func(port int, password string) (remove func() error, err error)) (serverURL, version string, err error) {
	ports, err := testkit.FreePorts(1)
	if err != nil {
		return "", "", err
	}
	password := rand.Text()
	serverURL = strings.Replace(mongoURL(ports[0]), "://", "://root:"+password+"@", 1)
	remove, err := launch(ports[0], password)
	if err == nil {
		version, err = mongoServers{urls: []string{serverURL}}.prepare("")
	}
	if err != nil && remove != nil {
		err = errors.Join(err, remove())
	}
	return serverURL, version, err
}

// A server with no users lets a client on its own host form the set and make the
// first one. A replica set that authenticates must have a key file.
func launchGuardedMongoProcess(binDir string, port int, password string) (remove func() error, err error) {
	dir, err := testkit.ScratchDir("mongod-key")
	if err != nil {
		return nil, err
	}
	keyFile := filepath.Join(dir, "key")
	if err := os.WriteFile(keyFile, []byte(rand.Text()), 0o600); err != nil {
		return nil, err
	}
	if remove, err = launchMongoProcesses(binDir, []int{port}, replicaSetName, "--keyFile", keyFile); err != nil {
		return remove, err
	}
	anonymous := mongoServers{addrs: []string{testkit.LoopbackAddr(port)}, urls: []string{mongoURL(port)}}
	if _, err := anonymous.prepare(replicaSetName); err != nil {
		return remove, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), testkit.CommandTimeout)
	defer cancel()
	return remove, withMongoClient(ctx, mongoURL(port), func(client *mongo.Client) error {
		return client.Database("admin").RunCommand(ctx, bson.D{
			{Key: "createUser", Value: "root"}, {Key: "pwd", Value: password}, {Key: "roles", Value: bson.A{"root"}},
		}).Err()
	})
}

// A published port is not the server's own host, so the image's shell does that part.
func launchGuardedMongoContainer(image source.Image, port int, password string) (remove func() error, err error) {
	script := fmt.Sprintf(`umask 077 && echo %[1]s > /tmp/key
mongod --bind_ip_all --keyFile /tmp/key %[2]s &
run() { until mongosh --quiet --port %[3]d admin --eval "$1"; do sleep 0.2; done; }
run 'rs.initiate({_id: "%[4]s", members: [{_id: 0, host: "%[5]s"}]})'
run 'db.createUser({user: "root", pwd: "%[6]s", roles: ["root"]})'
wait`, rand.Text(), strings.Join(mongodArgs(port, "/data/db", replicaSetName), " "), port, replicaSetName, testkit.LoopbackAddr(port), password)
	c, err := image.Run(dockertest.RunOptions{Entrypoint: []string{"sh", "-c"}, Cmd: []string{script}}, map[int]int{port: port})
	if err != nil {
		return nil, err
	}
	return c.Remove, nil
}
