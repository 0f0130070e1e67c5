package mongotest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ory/dockertest/v3"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/source"
)

var mongoProduct = source.Product{
	Name:           "MongoDB",
	VariablePrefix: "EVTOUTBOX_TEST_MONGODB",
	DefaultVersion: "7.0",
	Program:        "mongod",
	CondaName:      "mongodb",
	DockerImage:    "mongo",
}

// mongoServers are one or more running mongod processes.
type mongoServers struct {
	addrs  []string
	urls   []string // a direct connection to each
	remove func() error

	electionTimeout time.Duration // zero: the server's default
}

// mongoRecipe makes count servers, which form a replica set if it has a name.
func mongoRecipe(urlVariable string, count int, setName string) source.Recipe[mongoServers] {
	start := func(launch func(ports []int) (func() error, error)) (servers mongoServers, version string, err error) {
		ports, err := testkit.FreePorts(count)
		if err != nil {
			return servers, "", err
		}
		for _, port := range ports {
			servers.addrs = append(servers.addrs, testkit.LoopbackAddr(port))
			servers.urls = append(servers.urls, mongoURL(port))
		}
		if servers.remove, err = launch(ports); err == nil {
			version, err = servers.prepare(setName)
		}
		if err != nil && servers.remove != nil {
			err = errors.Join(err, servers.remove())
		}
		return servers, version, err
	}
	return source.Recipe[mongoServers]{
		Product:     mongoProduct,
		URLVariable: urlVariable,
		FromURL:     mongoFromURL,
		FromBinaries: func(binDir string) (mongoServers, string, error) {
			return start(func(ports []int) (func() error, error) { return launchMongoProcesses(binDir, ports, setName) })
		},
		FromDocker: func(image source.Image) (mongoServers, string, error) {
			return start(func(ports []int) (func() error, error) { return launchMongoContainer(image, ports, setName) })
		},
	}
}

func mongoFromURL(serverURL string) (mongoServers, string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.CommandTimeout)
	defer cancel()
	version, err := mongoVersion(ctx, serverURL)
	return mongoServers{urls: []string{serverURL}}, version, err
}

func mongoURL(port int) string {
	return "mongodb://" + testkit.LoopbackAddr(port) + "/?directConnection=true"
}

func mongodArgs(port int, dataDir, setName string) []string {
	args := []string{
		"--port", strconv.Itoa(port), "--dbpath", dataDir, "--wiredTigerCacheSizeGB", "0.25",
		"--setParameter", "enableTestCommands=1",
		"--setParameter", "diagnosticDataCollectionEnabled=false",
	}
	if setName != "" {
		args = append(args, "--replSet", setName, "--oplogSize", "512")
	}
	return args
}

// launchMongoProcesses returns how to remove what it started, even if it fails.
func launchMongoProcesses(binDir string, ports []int, setName string, extraArgs ...string) (remove func() error, err error) {
	var daemons []*testkit.Daemon
	var dirs []string
	remove = func() (err error) {
		for _, d := range daemons {
			d.Stop()
		}
		for _, dir := range dirs {
			err = errors.Join(err, os.RemoveAll(dir))
		}
		return err
	}
	for _, port := range ports {
		dir, err := testkit.ScratchDir("mongod")
		if err != nil {
			return remove, err
		}
		dirs = append(dirs, dir)
		args := slices.Concat(mongodArgs(port, dir, setName), []string{"--bind_ip", testkit.Loopback}, extraArgs)
		if runtime.GOOS != "windows" {
			args = append(args, "--nounixsocket") // a killed server would leave it in /tmp
		}
		cmd := exec.Command(filepath.Join(binDir, "mongod"), args...)
		cmd.Dir = dir
		d, err := testkit.StartDaemon(cmd, false, testkit.Accepts(port))
		if err != nil {
			return remove, err
		}
		daemons = append(daemons, d)
	}
	return remove, nil
}

// launchMongoContainer runs all members in one container, on the same ports
// inside and out, so that they and their clients agree on every address.
func launchMongoContainer(image source.Image, ports []int, setName string) (remove func() error, err error) {
	var script strings.Builder
	hostPorts := map[int]int{}
	for _, port := range ports {
		hostPorts[port] = port
		dir := "/data/db/" + strconv.Itoa(port)
		fmt.Fprintf(&script, "mkdir %s && mongod --bind_ip_all %s &\n", dir, strings.Join(mongodArgs(port, dir, setName), " "))
	}
	c, err := image.Run(dockertest.RunOptions{Entrypoint: []string{"sh", "-c"}, Cmd: []string{script.String() + "wait"}}, hostPorts)
	if err != nil {
		return nil, err
	}
	return c.Remove, nil
}

// prepare waits for the servers, and joins them into the named replica set.
func (s mongoServers) prepare(setName string) (version string, err error) {
	for _, serverURL := range s.urls {
		if err := testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) (err error) {
			version, err = mongoVersion(ctx, serverURL)
			return err
		}); err != nil {
			return "", err
		}
	}
	if setName == "" {
		return version, nil
	}
	if err := s.initiate(setName); err != nil {
		return "", fmt.Errorf("form a replica set: %w", err)
	}
	return version, nil
}

func (s mongoServers) initiate(setName string) error {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.CommandTimeout)
	defer cancel()
	var members bson.A
	for id, addr := range s.addrs {
		members = append(members, bson.M{"_id": id, "host": addr})
	}
	settings := bson.M{"heartbeatIntervalMillis": 500}
	if s.electionTimeout > 0 {
		settings["electionTimeoutMillis"] = s.electionTimeout.Milliseconds()
	}
	config := bson.M{"_id": setName, "members": members, "settings": settings}
	if _, err := mongoCommand(ctx, s.urls[0], "replSetInitiate", config); err != nil {
		return err
	}
	return testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) error {
		for i, serverURL := range s.urls {
			hello, err := mongoCommand(ctx, serverURL, "hello", 1)
			if err != nil {
				return err
			}
			switch {
			case i == 0 && hello["isWritablePrimary"] != true:
				// Left alone, the set waits out an election timeout of ten seconds.
				_, err := mongoCommand(ctx, serverURL, "replSetStepUp", 1)
				return errors.Join(errors.New("the first member is not primary"), err)
			case i > 0 && hello["secondary"] != true:
				return fmt.Errorf("member %d is not a secondary", i)
			}
		}
		return nil
	})
}

func mongoVersion(ctx context.Context, serverURL string) (string, error) {
	info, err := mongoCommand(ctx, serverURL, "buildInfo", 1)
	return fmt.Sprint(info["version"]), err
}

func mongoCommand(ctx context.Context, serverURL, name string, value any) (reply bson.M, err error) {
	err = withMongoClient(ctx, serverURL, func(client *mongo.Client) error {
		return client.Database("admin").RunCommand(ctx, bson.D{{Key: name, Value: value}}).Decode(&reply)
	})
	return reply, err
}

// withMongoClient connects anew each time, so that nothing of ours shows among a
// test's connections or goroutines.
func withMongoClient(ctx context.Context, serverURL string, use func(*mongo.Client) error) error {
	client, err := mongo.Connect(options.Client().ApplyURI(serverURL).SetServerMonitoringMode(options.ServerMonitoringModePoll))
	if err != nil {
		return err
	}
	return errors.Join(use(client), client.Disconnect(ctx))
}
