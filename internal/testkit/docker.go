package testkit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"
)

const dockerPingTimeout = 3 * time.Second

// A dockerImage is present on an engine that answers.
type dockerImage struct {
	pool            *dockertest.Pool
	repository, tag string
}

func (i dockerImage) String() string { return i.repository + ":" + i.tag }

func (p product) pullImage() (dockerImage, error) {
	image := dockerImage{repository: p.dockerImage, tag: p.versionToFetch()}
	if p.dockerImage == "" {
		return image, unavailable("Docker has no official image")
	}
	var err error
	if image.pool, err = dockertest.NewPool(""); err != nil {
		return image, unavailable("no Docker engine: %v", err)
	}
	client := image.pool.Client

	pingCtx, cancelPing := context.WithTimeout(context.Background(), dockerPingTimeout)
	defer cancelPing()
	if client.PingWithContext(pingCtx) != nil {
		return image, unavailable("no Docker engine answers at %s", client.Endpoint())
	}
	if _, err := client.InspectImage(image.String()); err == nil {
		return image, nil
	}

	pullCtx, cancelPull := context.WithTimeout(context.Background(), installTimeout)
	defer cancelPull()
	pull := docker.PullImageOptions{Repository: image.repository, Tag: image.tag, Context: pullCtx}
	if err := client.PullImage(pull, docker.AuthConfiguration{}); err != nil {
		return image, unavailable("Docker could not pull %s: %v", image, err)
	}
	return image, nil
}

// A container runs until it is removed, or until the test binary ends.
type container struct {
	resource *dockertest.Resource
	leftover leftover
}

// run starts a container, and publishes each of its ports, the keys of
// hostPorts, on loopback.
func (i dockerImage) run(options dockertest.RunOptions, hostPorts map[int]int) (*container, error) {
	options.Name = "evtoutbox_" + uniqueName()
	options.Repository, options.Tag = i.repository, i.tag
	options.PortBindings = map[docker.Port][]docker.PortBinding{}
	for inside, outside := range hostPorts {
		port := strconv.Itoa(inside) + "/tcp"
		options.ExposedPorts = append(options.ExposedPorts, port)
		options.PortBindings[docker.Port(port)] = []docker.PortBinding{{HostIP: loopback, HostPort: strconv.Itoa(outside)}}
	}

	// The janitor learns the name first, so the container is never unwatched.
	c := &container{leftover: leftover{Container: options.Name, Engine: i.pool.Client.Endpoint()}}
	if err := watch(c.leftover); err != nil {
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

// exec runs a command inside the container.
func (c *container) exec(command ...string) error {
	var output bytes.Buffer
	code, err := c.resource.Exec(command, dockertest.ExecOptions{StdOut: &output, StdErr: &output})
	if err == nil && code != 0 {
		err = fmt.Errorf("%s: exit status %d\n%s", command[0], code, &output)
	}
	return err
}

func (c *container) remove() error {
	if err := removeContainer(c.leftover.Engine, c.leftover.Container); err != nil {
		return err
	}
	forget(c.leftover)
	return nil
}

func removeContainer(engine, name string) error {
	pool, err := dockertest.NewPool(engine)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	err = pool.Client.RemoveContainer(docker.RemoveContainerOptions{ID: name, Force: true, RemoveVolumes: true, Context: ctx})
	if errors.As(err, new(*docker.NoSuchContainer)) {
		return nil
	}
	return err
}
