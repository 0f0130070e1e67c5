// Package dashboardtest has the dashboard's tests. They use every store, so beside the
// dashboard they would put every driver in its users' go.sum.
package dashboardtest
