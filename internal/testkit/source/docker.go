package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"

	"github.com/evtoutbox/outbox/internal/testkit"
)

const dockerPingTimeout = 3 * time.Second

// The janitor starts a copy of the test binary for each container that is left.
func init() {
	name, engine, found := strings.Cut(os.Getenv(testkit.RemoveVariable), " ")
	if !found {
		return
	}
	if err := removeContainer(engine, name); err != nil {
		fmt.Fprintln(os.Stderr, "testkit:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// An Image is present on an engine that answers.
type Image struct {
	pool            *dockertest.Pool
	repository, tag string
}

func (i Image) String() string { return i.repository + ":" + i.tag }

func (p Product) pullImage() (Image, error) {
	image := Image{repository: p.DockerImage, tag: p.versionToFetch()}
	if p.DockerImage == "" {
		return image, testkit.Unavailable("Docker has no official image")
	}
	var err error
	if image.pool, err = dockertest.NewPool(""); err != nil {
		return image, testkit.Unavailable("no Docker engine: %v", err)
	}
	client := image.pool.Client

	pingCtx, cancelPing := context.WithTimeout(context.Background(), dockerPingTimeout)
	defer cancelPing()
	if client.PingWithContext(pingCtx) != nil {
		return image, testkit.Unavailable("no Docker engine answers at %s", client.Endpoint())
	}
	if _, err := client.InspectImage(image.String()); err == nil {
		return image, nil
	}

	pullCtx, cancelPull := context.WithTimeout(context.Background(), testkit.InstallTimeout)
	defer cancelPull()
	pull := docker.PullImageOptions{Repository: image.repository, Tag: image.tag, Context: pullCtx}
	if err := client.PullImage(pull, docker.AuthConfiguration{}); err != nil {
		return image, testkit.Unavailable("Docker could not pull %s: %v", image, err)
	}
	return image, nil
}

// A Container runs until it is removed, or until the test binary ends.
type Container struct {
	resource *dockertest.Resource
	leftover testkit.Leftover
}

// Run starts a container, and publishes each of its ports, the keys of
// hostPorts, on loopback.
func (i Image) Run(options dockertest.RunOptions, hostPorts map[int]int) (*Container, error) {
	options.Name = "evtoutbox_" + testkit.UniqueName()
	options.Repository, options.Tag = i.repository, i.tag
	options.PortBindings = map[docker.Port][]docker.PortBinding{}
	for inside, outside := range hostPorts {
		port := strconv.Itoa(inside) + "/tcp"
		options.ExposedPorts = append(options.ExposedPorts, port)
		options.PortBindings[docker.Port(port)] = []docker.PortBinding{{HostIP: testkit.Loopback, HostPort: strconv.Itoa(outside)}}
	}

	// The janitor learns the name first, so the container is never unwatched.
	c := &Container{leftover: testkit.Leftover{Container: options.Name, Engine: i.pool.Client.Endpoint()}}
	if err := testkit.Watch(c.leftover); err != nil {
		return nil, err
	}
	var err error
	c.resource, err = i.pool.RunWithOptions(&options, func(host *docker.HostConfig) {
		host.PublishAllPorts = false // would open the image's other ports on every interface
		host.ShmSize = 256 << 20     // PostgreSQL's parallel queries outgrow the default
	})
	if err != nil {
		return nil, fmt.Errorf("start a container: %w", err)
	}
	return c, nil
}

// Exec runs a command inside the container.
func (c *Container) Exec(command ...string) error {
	var output bytes.Buffer
	code, err := c.resource.Exec(command, dockertest.ExecOptions{StdOut: &output, StdErr: &output})
	if err == nil && code != 0 {
		err = fmt.Errorf("%s: exit status %d\n%s", command[0], code, &output)
	}
	return err
}

// Remove stops the container and removes it.
func (c *Container) Remove() error {
	if err := removeContainer(c.leftover.Engine, c.leftover.Container); err != nil {
		return err
	}
	testkit.Forget(c.leftover)
	return nil
}

func removeContainer(engine, name string) error {
	pool, err := dockertest.NewPool(engine)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), testkit.CommandTimeout)
	defer cancel()
	err = pool.Client.RemoveContainer(docker.RemoveContainerOptions{ID: name, Force: true, RemoveVolumes: true, Context: ctx})
	if errors.As(err, new(*docker.NoSuchContainer)) {
		return nil
	}
	return err
}
