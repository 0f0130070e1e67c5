package address

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRegion(t *testing.T) {
	for host, want := range map[string]string{
		"sqs.eu-west-1.amazonaws.com":                    "eu-west-1 true",
		"SQS.us-gov-west-1.amazonaws.com":                "us-gov-west-1 true",
		"sqs.cn-north-1.amazonaws.com.cn":                "cn-north-1 true",
		"eu-west-1.queue.amazonaws.com":                  "eu-west-1 true",
		"queue.amazonaws.com":                            "us-east-1 true",
		"sqs-fips.us-east-2.amazonaws.com":               "us-east-2 false",
		"sqs.eu-west-1.api.aws":                          "eu-west-1 false",
		"vpce-1a2b-c3d.sqs.eu-west-1.vpce.amazonaws.com": "eu-west-1 false",
		"sqs.eu-west-1.amazonaws.com.example.com":        " false",
		"sqs.example.com":                                " false",
		"abc.execute-api.eu-west-1.amazonaws.com":        " false",
		"sqs.s3.amazonaws.com":                           " false",
	} {
		region, usual := Region(host)
		assert.Equal(t, want, fmt.Sprint(region, " ", usual), host)
	}
}
