//go:build linux

package deploy

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"flag"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

var (
	withAPIServer = flag.Bool("api-server", false, "install the chart on a real Kubernetes API server")
	crds          = flag.String("crds", "", "a directory with the Prometheus Operator's definitions of PodMonitor and PrometheusRule")
)

// controlPlane is etcd, the API server and the controllers, on loopback. It has no node, so no pod runs.
type controlPlane struct {
	t                   *testing.T
	kubectlPath, config string
}

func newControlPlane(t *testing.T) controlPlane {
	t.Helper()
	etcd, peer, addr, token, certs := "http://"+testkit.FreeAddr(t), "http://"+testkit.FreeAddr(t), testkit.FreeAddr(t), rand.Text(), t.TempDir()
	start(t, exec.Command(tool(t, "etcd"), "--data-dir="+t.TempDir(), "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer))
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	keyFile := writeFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	host, port, _ := net.SplitHostPort(addr)
	start(t, exec.Command(tool(t, "kube-apiserver"), "--etcd-servers="+etcd, "--bind-address="+host, "--advertise-address="+host, "--secure-port="+port,
		"--cert-dir="+certs, "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24", "--authorization-mode=RBAC",
		"--token-auth-file="+writeFile(t, "tokens.csv", token+",admin,admin,system:masters\n"),
		"--service-account-issuer=https://"+addr, "--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile))
	c := controlPlane{t, tool(t, "kubectl"), "--kubeconfig=" + writeFile(t, "kubeconfig", fmt.Sprintf(`
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: "%s/apiserver.crt"}}]
users: [{name: test, user: {token: %s}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
`, addr, certs, token))}
	c.await("ok", "get", "--raw=/readyz")
	start(t, exec.Command(tool(t, "kube-controller-manager"), c.config, "--secure-port=0", "--leader-elect=false",
		"--controllers=deployment,replicaset,job,disruption,serviceaccount,garbagecollector"))
	return c
}

func (c controlPlane) try(args ...string) (string, error) {
	cmd := exec.Command(c.kubectlPath, append([]string{c.config, "--warnings-as-errors"}, args...)...)
	cmd.Env = []string{"HOME=" + c.t.TempDir()}
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (c controlPlane) run(args ...string) string {
	c.t.Helper()
	output, err := c.try(args...)
	require.NoError(c.t, err, output)
	return output
}

func (c controlPlane) await(want string, args ...string) {
	c.t.Helper()
	await(c.t, strings.Join(args, " "), func(t *assert.CollectT) {
		output, _ := c.try(args...)
		assert.Equal(t, want, output)
	})
}

// finishJob reports, as a kubelet would, that the job's pod has succeeded.
func (c controlPlane) finishJob(namespace string) {
	c.t.Helper()
	pending := []string{namespace, "get", "pods", "--selector=app.kubernetes.io/component=migration", "--field-selector=status.phase=Pending"}
	c.await("migrate", append(pending, "--output=jsonpath={.items[*].spec.containers[*].name}")...)
	c.run(namespace, "get", "configmap/shop-evtoutbox-migrate")
	c.run(namespace, "patch", c.run(append(pending, "--output=name")...), "--subresource=status", `--patch={"status": {"phase": "Succeeded"}}`)
}

func TestOnARealAPIServer(t *testing.T) {
	if !*withAPIServer {
		t.Skip("run make test-chart")
	}
	c := newControlPlane(t)
	t.Log(c.run("get", "--raw=/version"))
	kinds := "--set=podMonitor.enabled=false,prometheusRule.enabled=false"
	if *crds != "" {
		c.run("create", "--filename="+*crds)
		c.run("wait", "--for=condition=Established", "--filename="+*crds)
		kinds = "--set=podMonitor.enabled=true,prometheusRule.enabled=true"
	}
	for name, file := range map[string]string{"minimal": minimal, "everything": everything} {
		namespace := "--namespace=" + name
		c.run("create", "namespace", name)
		c.run("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted")
		c.await("serviceaccount/default", namespace, "get", "serviceaccounts", "--output=name")

		apply := func(args ...string) (string, error) {
			manifests, err := template(t, append(args, namespace, file, kinds)...)
			require.NoError(t, err, manifests)
			return c.try("apply", "--server-side", "--dry-run=server", "--validate=strict", "--filename="+writeFile(t, "all.yaml", manifests))
		}
		output, err := apply()
		require.NoError(t, err, output)
		output, _ = apply("--set=securityContext.allowPrivilegeEscalation=true")
		assert.Contains(t, output, "would violate PodSecurity")
		output, _ = apply("--set=securityContext.misspelt=true")
		assert.Contains(t, output, "field not declared in schema")

		install := start(t, helm(t, "install", "shop", chart, c.config, namespace, file, kinds))
		c.finishJob(namespace)
		require.NoError(t, install.Wait())
		assert.Contains(t, install.log(), "exec deployment/shop-evtoutbox -- evtoutbox status")
		c.await("2", namespace, "get", "poddisruptionbudget/shop-evtoutbox", "--output=jsonpath={.status.expectedPods}")
		relayPods := []string{namespace, "get", "pods", "--selector=app.kubernetes.io/component=relay", "--output=jsonpath={.items[*].spec.containers[*].name}"}
		c.await("relay relay", relayPods...)

		upgrade := start(t, helm(t, "upgrade", "shop", chart, c.config, namespace, file, kinds, "--set=config.retention=1h"))
		c.finishJob(namespace)
		require.NoError(t, upgrade.Wait())
		c.await("relay relay relay", relayPods...) // The old two stay while the new one is not ready.
		assert.NotContains(t, c.run(namespace, "get", "configmaps"), "-migrate")
		require.NoError(t, start(t, helm(t, "uninstall", "shop", c.config, namespace)).Wait())
	}
}
