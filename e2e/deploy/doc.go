// Package deploy tests what is in deploy/. It renders the Helm chart and runs the binary as the
// manifests say, and puts each query of the Grafana dashboard to a Prometheus that scrapes real relays.
package deploy
