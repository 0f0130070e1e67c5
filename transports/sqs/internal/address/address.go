// Package address reads the host in a queue's URL.
package address

import (
	"cmp"
	"regexp"
	"strings"
)

const (
	region = `([a-z]{2,4}(?:-[a-z]+)+-\d+)`
	domain = `\.(?:amazonaws\.com(?:\.cn)?|amazonaws\.eu|api\.aws)$`
)

var (
	usualHost = regexp.MustCompile(`^(?:sqs\.` + region + `|` + region + `\.queue)\.amazonaws\.com(?:\.cn)?$`)
	anyHost   = regexp.MustCompile(`(?:^|\.)sqs(?:-fips)?\.` + region + `(?:\.vpce)?` + domain)
)

// Region returns the region of one of SQS's hosts, and "" for any other host. usual is false
// for a special endpoint, such as that of a VPC.
func Region(host string) (name string, usual bool) {
	host = strings.ToLower(host)
	if host == "queue.amazonaws.com" { // Older tools hand this out.
		return "us-east-1", true
	}
	if parts := usualHost.FindStringSubmatch(host); parts != nil {
		return cmp.Or(parts[1], parts[2]), true
	}
	if parts := anyHost.FindStringSubmatch(host); parts != nil {
		return parts[1], false
	}
	return "", false
}
