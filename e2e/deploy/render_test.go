//go:build linux

package deploy

import (
	"errors"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

const (
	minimal    = "--values=testdata/minimal.yaml"
	everything = "--values=testdata/everything.yaml"
)

// object has the fields that the tests read, of every kind in the chart.
type object struct {
	Kind     string
	Metadata metadata
	Data     map[string]string
	Spec     struct {
		Replicas int
		Selector map[string]any
		Template struct {
			Metadata metadata
			Spec     podSpec
		}
		Endpoints []struct {
			Port, Path  string
			Relabelings []struct{ Replacement string }
		} `yaml:"podMetricsEndpoints"`
		Groups []any
	}
}

type metadata struct {
	Name                string
	Labels, Annotations map[string]string
}

type podSpec struct {
	Token    *bool `yaml:"automountServiceAccountToken"`
	Links    *bool `yaml:"enableServiceLinks"`
	Grace    int   `yaml:"terminationGracePeriodSeconds"`
	Security struct {
		User    uint32                `yaml:"runAsUser"`
		Group   uint32                `yaml:"runAsGroup"`
		FSGroup uint32                `yaml:"fsGroup"`
		NonRoot bool                  `yaml:"runAsNonRoot"`
		Seccomp struct{ Type string } `yaml:"seccompProfile"`
	} `yaml:"securityContext"`
	Containers []container
	Volumes    []volume
}

type container struct {
	Args       []string
	WorkingDir string `yaml:"workingDir"`
	Env        []struct{ Name, Value string }
	Mounts     []struct {
		Name    string
		Path    string `yaml:"mountPath"`
		SubPath string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
	Ports []struct {
		Name   string
		Number int `yaml:"containerPort"`
	}
	Security  map[string]any `yaml:"securityContext"`
	Startup   *probe         `yaml:"startupProbe"`
	Readiness *probe         `yaml:"readinessProbe"`
	Liveness  *probe         `yaml:"livenessProbe"`
}

type probe struct {
	Get      struct{ Path, Port string } `yaml:"httpGet"`
	Period   int                         `yaml:"periodSeconds"`
	Failures int                         `yaml:"failureThreshold"`
}

type volume struct {
	Name      string
	ConfigMap *struct{ Name string } `yaml:"configMap"`
	Projected struct {
		Mode    uint32 `yaml:"defaultMode"`
		Sources []struct {
			Secret struct {
				Name  string
				Items []struct{ Key, Path string }
			}
		}
	}
}

func (o object) isHook() bool { return o.Metadata.Annotations["helm.sh/hook"] != "" }

type release []object

// helm returns a command that knows no cluster, unless its arguments name one.
func helm(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(tool(t, "helm"), args...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return cmd
}

func template(t *testing.T, args ...string) (output string, err error) {
	t.Helper()
	text, err := helm(t, append([]string{"template", "shop", chart, "--namespace=sales"}, args...)...).CombinedOutput()
	return string(text), err
}

func render(t *testing.T, args ...string) (all release) {
	t.Helper()
	output, err := template(t, args...)
	require.NoError(t, err, output)
	for decoder := yaml.NewDecoder(strings.NewReader(output)); ; {
		var o object
		if err = decoder.Decode(&o); errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		all = append(all, o)
	}
}

func values(t *testing.T, text string) string {
	t.Helper()
	return "--values=" + writeFile(t, "values.yaml", text)
}

// find takes an empty name for any.
func (r release) find(t *testing.T, kind, name string) object {
	t.Helper()
	i := slices.IndexFunc(r, func(o object) bool { return o.Kind == kind && (name == "" || o.Metadata.Name == name) })
	require.GreaterOrEqual(t, i, 0, "there is no %s %s", kind, name)
	return r[i]
}

// A workload is a kind and a name.
type workload [2]string

var (
	relays    = workload{"Deployment", "shop-evtoutbox"}
	dashboard = workload{"Deployment", "shop-evtoutbox-dashboard"}
	migration = workload{"Job", "shop-evtoutbox-migrate"}
)

func (r release) workload(t *testing.T, w workload) object {
	t.Helper()
	return r.find(t, w[0], w[1])
}

func (r release) pod(t *testing.T, w workload) podSpec {
	t.Helper()
	return r.workload(t, w).Spec.Template.Spec
}
