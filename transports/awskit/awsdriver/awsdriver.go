// Package awsdriver holds what the binary's drivers for SQS and SNS share. It is separate from
// awskit so that only the drivers link the SDK's credential loader.
package awsdriver

import (
	"cmp"
	"context"
	"net/url"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/awskit"
	"github.com/evtoutbox/outbox/transports/cloudevents"
)

// Complete adds the flags that [Load] reads, and all else that the services have in common.
func Complete(driver driverkit.Driver) driverkit.Driver {
	driver.Flags = []driverkit.Flag{
		{Name: "aws-endpoint", Usage: "the `URL` of an emulator or a private endpoint"},
		{Name: "aws-profile", Usage: "the `NAME` of a profile in AWS's shared files"},
	}
	driver.Events, driver.Files = cloudevents.AWS, files
	driver.Classify = func(err error) driverkit.Cause { return driverkit.Cause{Code: awskit.Code(err)} }
	return driver
}

// files names the file of credentials, which the SDK reads only once.
func files(driverkit.URL) map[string]string {
	const variable = "AWS_SHARED_CREDENTIALS_FILE"
	path := cmp.Or(os.Getenv(variable), config.DefaultSharedCredentialsFilename())
	if _, err := os.Stat(path); err != nil {
		return nil
	}
	return map[string]string{path: variable}
}

// Load reads AWS's standard variables and files. It uses region, which may be empty, if they
// name none, since a role cannot be assumed without a region.
func Load(req driverkit.TransportRequest, region string) (aws.Config, error) {
	req.Hide(os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN"))
	endpoint, profile := req.Flags["aws-endpoint"], req.Flags["aws-profile"]
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "") {
		return aws.Config{}, evtoutbox.BadSetting("aws-endpoint", "must be of the form http(s)://HOST[:PORT]")
	}
	loaded, err := config.LoadDefaultConfig(context.Background(),
		config.WithDefaultRegion(region), config.WithBaseEndpoint(endpoint), config.WithSharedConfigProfile(profile),
		config.WithAppID(driverkit.ClientName), config.WithLogger(logging.Nop{}))
	switch {
	case err != nil && profile != "":
		return loaded, evtoutbox.BadSetting("aws-profile", "cannot be used: %v", err)
	case err != nil:
		return loaded, evtoutbox.BadSetup(err, "correct the AWS_ variables, or AWS's shared files")
	}
	return loaded, nil
}
