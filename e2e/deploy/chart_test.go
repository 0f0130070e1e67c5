//go:build linux

package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func TestADefaultInstallIsLockedDown(t *testing.T) {
	t.Parallel()
	r := render(t, minimal)
	var kinds []string
	for _, o := range r {
		kinds = append(kinds, o.Kind)
	}
	assert.ElementsMatch(t, []string{"ConfigMap", "Deployment", "PodDisruptionBudget", "ConfigMap", "Job"}, kinds)
	assert.Equal(t, "log-format: json\nstore-file: secrets/store\ntransport-file: secrets/transport\n", r.find(t, "ConfigMap", "shop-evtoutbox").Data["relay.yaml"])
	r = render(t, minimal, "--set=dashboard.enabled=true,dashboard.token.name=a,dashboard.token.key=b")
	assert.Contains(t, r.pod(t, dashboard).Containers[0].Args, "--dashboard-actions=false")
	for _, kind := range []workload{relays, migration, dashboard} {
		pod := r.pod(t, kind)
		assert.Equal(t, new(false), pod.Token, kind)
		assert.Equal(t, new(false), pod.Links, kind)
		assert.True(t, pod.Security.NonRoot, kind)
		assert.Equal(t, "RuntimeDefault", pod.Security.Seccomp.Type, kind)
		assert.Equal(t, map[string]any{
			"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": map[string]any{"drop": []any{"ALL"}},
		}, pod.Containers[0].Security, kind)
	}
}

func TestEachSelectorPicksOnlyItsOwnPods(t *testing.T) {
	t.Parallel()
	r := render(t, everything, `--set=podLabels.app\.kubernetes\.io/component=mine`)
	for owner, want := range map[workload]workload{
		relays: relays, {"PodDisruptionBudget"}: relays, {"PodMonitor"}: relays, dashboard: dashboard, {"Service"}: dashboard,
	} {
		selector := r.workload(t, owner).Spec.Selector
		if labels, ok := selector["matchLabels"].(map[string]any); ok {
			selector = labels
		}
		for _, w := range []workload{relays, migration, dashboard} {
			if labels := r.workload(t, w).Spec.Template.Metadata.Labels; w == want {
				assert.Subset(t, labels, selector, owner)
			} else {
				assert.NotSubset(t, labels, selector, owner)
			}
		}
	}
}

func TestEachPodGetsOnlyItsOwnSecrets(t *testing.T) {
	t.Parallel()
	r := render(t, everything, "--set=secrets.authority.name=database-ca,secrets.authority.key=crt") // For the store's URL to name.
	for kind, want := range map[workload][]string{
		migration: {"database-ca", "shop-owner"},
		relays:    {"database-ca", "shop-database", "shop-broker", "shop-partner"},
		dashboard: {"database-ca", "shop-database", "shop-dashboard"},
	} {
		var got []string
		for _, v := range r.pod(t, kind).Volumes {
			for _, source := range v.Projected.Sources {
				got = append(got, source.Secret.Name)
			}
		}
		assert.ElementsMatch(t, want, got, kind)
	}
}

func TestTheGracePeriodFollowsTheShutdownTimeout(t *testing.T) {
	t.Parallel()
	assert.Equal(t, 30, render(t, minimal).pod(t, relays).Grace)
	assert.Equal(t, 110, render(t, everything).pod(t, relays).Grace)
	assert.Equal(t, 170, render(t, everything, "--set=config.ShutdownTimeout=2.5m").pod(t, relays).Grace)
}

func TestAChangedConfigReplacesThePods(t *testing.T) {
	t.Parallel()
	before, after := render(t, minimal), render(t, minimal, "--set=config.retention=1h")
	assert.NotEqual(t, before.workload(t, relays).Spec.Template.Metadata, after.workload(t, relays).Spec.Template.Metadata)
}

func TestPartsCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	r := render(t, minimal, "--set=migration.enabled=false,disruptionBudget.enabled=false,startupProbe.enabled=false")
	assert.Len(t, r, 2)
	assert.Nil(t, r.pod(t, relays).Containers[0].Startup)
}

func TestValuesThatHoldNoSecretAreTaken(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"plain URLs":      `config: {routes: [{topic: a, transport: "nats://nats:4222"}, {topic: b, transport: "https://partner.example/hooks?v=2"}]}`,
		"variables":       `config: {routes: [{topic: a, transport: "amqp://relay:${PASSWORD}@rabbit/"}], bearer-token: "${TOKEN}"}`,
		"headers":         `config: {webhook-header: ["X-Api-Key: ${KEY}"]}`,
		"a placed secret": `config: {subscriptions: {store: {topic: "*", transport-file: /etc/evtoutbox/secrets/transport}}}`,
		"empty sections":  "config:\nenv:\npodLabels:\npodAnnotations:\nmigration: {secrets: null}",
		"OpenShift's IDs": "podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: null}",
	} {
		output, err := template(t, minimal, values(t, text))
		assert.NoError(t, err, "%s: %s", name, output)
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`image: ""`:                      "image is required",
		`replica: 3`:                     "replica",
		`dashboard: {enabled: true}`:     "it needs a token",
		`port: 80`:                       "port",
		`secrets: null`:                  "there is no store",
		`secrets: {transport: null}`:     "there is no destination",
		`secrets: {store: "hunter2"}`:    "store",
		`secrets: {other: {name: a}}`:    "key",
		`config: {listen: ":80"}`:        "use port",
		`config: {shutdown-timeout: 30}`: "config.shutdown-timeout must be a duration",

		`config: {transport: "nats://nats"}`:                               "both secrets.transport and config",
		`config: {tls-ca: secrets/ca}`:                                     "config.tls-ca must be secrets/NAME, where NAME is an entry of secrets; those are: store, transport",
		`migration: {secrets: {stor: {name: a, key: b}}}`:                  "migration.secrets.stor replaces no entry",
		`env: [{name: EVTOUTBOX_STORE, value: hunter2}]`:                   "env has EVTOUTBOX_STORE",
		`prometheusRule: {enabled: true, shared: false}`:                   "prometheusRule would be empty",
		`config: {wake-url: "host=db password = hunter2"}`:                 "config.wake-url would put a secret",
		`config: {routes: [{topic: a, transport: "nats://hunter2@nats"}]}`: "config.routes[0].transport would put a secret",
		`config: {webhook-header: {X-Api-Key: hunter2}}`:                   "config.webhook-header would put a secret",
		`config: {outboxes: {a: {BearerToken: hunter2}}}`:                  "config.outboxes.a.BearerToken would put a secret",
	} {
		output, err := template(t, minimal, values(t, text))
		assert.Error(t, err, text)
		assert.Contains(t, output, want, text)
		assert.NotContains(t, output, "hunter2", text)
	}
}

// The binary says which settings are secrets, by giving each a twin that reads a file.
func TestNoSecretOfTheBinaryReachesTheConfigMap(t *testing.T) {
	t.Parallel()
	help, err := exec.Command(binary(t), "relay", "--help").Output()
	require.NoError(t, err)
	twins := regexp.MustCompile(`(?m)^\s+--([a-z-]+)-file `).FindAllStringSubmatch(string(help), -1)
	require.NotEmpty(t, twins)
	for _, twin := range twins {
		output, err := template(t, everything, values(t, fmt.Sprintf(`config: {%s: "x://relay:hunter2@host"}`, twin[1])))
		assert.Error(t, err, twin[1])
		assert.Contains(t, output, "config."+twin[1]+" would put a secret")
	}
}

func TestTheChartShipsTheRulesAndDashboardUnchanged(t *testing.T) {
	t.Parallel()
	r := render(t, everything)
	text, err := os.ReadFile(chart + "/alerts.yml")
	require.NoError(t, err)
	var rules struct{ Groups []any }
	require.NoError(t, yaml.Unmarshal(text, &rules))
	groups := r.find(t, "PrometheusRule", "").Spec.Groups
	assert.Equal(t, rules.Groups, groups[:len(groups)-1])

	text, err = os.ReadFile(chart + "/grafana.json")
	require.NoError(t, err)
	assert.JSONEq(t, string(text), r.find(t, "ConfigMap", "shop-evtoutbox-grafana").Data["evtoutbox.json"])
}

// ruleFile writes the release's rules as the Prometheus Operator would.
func ruleFile(t *testing.T, r release) string {
	t.Helper()
	text, err := yaml.Marshal(map[string]any{"groups": r.find(t, "PrometheusRule", "").Spec.Groups})
	require.NoError(t, err)
	return writeFile(t, "rules.yml", string(text))
}

func TestAReleaseWhoseRelaysNeverStartRaisesAnAlert(t *testing.T) {
	t.Parallel()
	test := writeFile(t, "test.yml", strings.ReplaceAll(`
rule_files: ["RULES"]
tests:
  - interval: 1m
    input_series:
      - {series: 'evtoutbox_config_in_use{job="another"}', values: 1x9}
      - {series: 'evtoutbox_config_in_use{job="sales/shop-evtoutbox"}', values: _ _ _ _ 1x5}
    alert_rule_test:
      - {alertname: OutboxRelaysAbsent, eval_time: 1m, exp_alerts: []}
      - alertname: OutboxRelaysAbsent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: sales/shop-evtoutbox}
            exp_annotations:
              summary: sales/shop-evtoutbox has no relay that Prometheus can scrape
              description: Its pods are missing, pending or crashing. Look at their events and their last logs.
      - {alertname: OutboxRelaysAbsent, eval_time: 5m, exp_alerts: []}
`, "RULES", ruleFile(t, render(t, everything, "--set=prometheusRule.shared=false"))))
	output, err := exec.Command(tool(t, "promtool"), "test", "rules", test).CombinedOutput()
	assert.NoError(t, err, "%s", output)
}
