//go:build linux

package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// secrets holds each Secret's keys, by its name.
type secrets map[string]map[string]string

// pod does a kubelet's part for one pod, in a directory that stands for its file system. It departs
// from the manifest in two ways: absolute paths are put under that directory, and the container's port
// becomes one on loopback. Under root, the process has the manifest's user, and can write nowhere.
type pod struct {
	process
	container

	t    *testing.T
	spec podSpec
	root string
	addr string
}

// startPod fails the test if the pod needs a ConfigMap or Secret that does not exist.
func startPod(t *testing.T, spec podSpec, existing release, held secrets) *pod {
	t.Helper()
	root, err := testkit.ScratchDir("pod")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(root, 0o755))
	require.Len(t, spec.Containers, 1)
	p := &pod{t: t, spec: spec, container: spec.Containers[0], root: root, addr: testkit.FreeAddr(t)}
	p.mount(existing, held)
	require.NoError(t, os.Link(binary(t), filepath.Join(root, "evtoutbox")))
	args := slices.Clone(p.Args)
	for _, port := range p.Ports {
		i := slices.Index(args, fmt.Sprint("--listen=:", port.Number))
		require.GreaterOrEqual(t, i, 0, "nothing listens on the container's port")
		args[i] = "--listen=" + p.addr
	}
	p.process = start(t, p.command(args...))
	return p
}

// command is what kubectl exec would run.
func (p *pod) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.root, "evtoutbox"), args...)
	cmd.Dir, cmd.Env = filepath.Join(p.root, p.WorkingDir), []string{"TMPDIR=" + p.root, "HOME=" + p.root}
	for _, variable := range p.Env {
		if filepath.IsAbs(variable.Value) {
			variable.Value = filepath.Join(p.root, variable.Value)
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	if ids := p.spec.Security; os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ids.User, Gid: ids.Group, Groups: []uint32{ids.FSGroup}}}
	}
	return cmd
}

// mount writes the volumes, or brings them up to date.
func (p *pod) mount(existing release, held secrets) {
	p.t.Helper()
	for _, mount := range p.Mounts {
		require.Empty(p.t, mount.SubPath, "a subPath is never updated")
		i := slices.IndexFunc(p.spec.Volumes, func(v volume) bool { return v.Name == mount.Name })
		require.GreaterOrEqual(p.t, i, 0, "there is no volume %s", mount.Name)
		v, dir := p.spec.Volumes[i], filepath.Join(p.root, mount.Path)
		if v.ConfigMap != nil {
			p.project(dir, existing.find(p.t, "ConfigMap", v.ConfigMap.Name).Data, 0o644)
			continue
		}
		files := map[string]string{}
		for _, source := range v.Projected.Sources {
			for _, item := range source.Secret.Items {
				files[item.Path] = held[source.Secret.Name][item.Key]
				require.NotEmpty(p.t, files[item.Path], "the Secret %s has no key %s", source.Secret.Name, item.Key)
			}
		}
		p.project(dir, files, os.FileMode(v.Projected.Mode))
	}
}

// project makes each file a link into ..data, which is a link to a directory of one version, and is swapped by a rename.
func (p *pod) project(dir string, files map[string]string, mode os.FileMode) {
	p.t.Helper()
	version, data := time.Now().Format("..2006_01_02_15_04_05.000000000"), filepath.Join(dir, "..data")
	require.NoError(p.t, os.MkdirAll(filepath.Join(dir, version), 0o755))
	for name, content := range files {
		path := filepath.Join(dir, version, name)
		require.NoError(p.t, os.WriteFile(path, []byte(content), mode))
		if os.Geteuid() == 0 {
			require.NoError(p.t, os.Chown(path, 0, int(p.spec.Security.FSGroup)))
		}
	}
	old, _ := os.Readlink(data)
	require.NoError(p.t, os.Symlink(version, data+"_tmp"))
	require.NoError(p.t, os.Rename(data+"_tmp", data))
	if old != "" {
		require.NoError(p.t, os.RemoveAll(filepath.Join(dir, old)))
		return
	}
	for name := range files {
		require.NoError(p.t, os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)))
	}
}

// url finds a port by its name.
func (p *pod) url(port, path string) string {
	p.t.Helper()
	require.Equal(p.t, p.Ports[0].Name, port)
	return "http://" + p.addr + path
}

func (p *pod) passes(probe *probe) bool {
	status, _ := get(p.url(probe.Get.Port, probe.Get.Path))
	return status >= 200 && status < 400
}

// terminate requires a clean exit of each within the grace period.
func terminate(t *testing.T, pods []*pod) {
	t.Helper()
	for _, p := range pods {
		p.Signal(syscall.SIGTERM)
	}
	deadline := time.After(time.Duration(pods[0].spec.Grace) * time.Second)
	for _, p := range pods {
		select {
		case <-p.Exited():
			require.NoError(t, p.Wait())
		case <-deadline:
			require.FailNow(t, "a relay outlasted its grace period")
		}
	}
}

// runHook runs the job with only what Helm has made by then: the hooks of that event with a lower weight.
func runHook(t *testing.T, r release, event string, held secrets) (log string, err error) {
	t.Helper()
	job := r.workload(t, migration)
	runs := func(o object) bool {
		return slices.Contains(strings.Split(o.Metadata.Annotations["helm.sh/hook"], ","), event)
	}
	weight := func(o object) (n int) {
		_, _ = fmt.Sscan(o.Metadata.Annotations["helm.sh/hook-weight"], &n) // The default is zero.
		return n
	}
	require.True(t, runs(job), event)
	earlier := slices.DeleteFunc(slices.Clone(r), func(o object) bool { return !runs(o) || weight(o) >= weight(job) })
	p := startPod(t, job.Spec.Template.Spec, earlier, held)
	err = p.Wait()
	return p.log(), err
}

// startRelays starts the Deployment's pods, by when the hooks are gone.
func startRelays(t *testing.T, r release, held secrets) (pods []*pod) {
	t.Helper()
	for range r.workload(t, relays).Spec.Replicas {
		pods = append(pods, startPod(t, r.pod(t, relays), slices.DeleteFunc(slices.Clone(r), object.isHook), held))
	}
	return pods
}
