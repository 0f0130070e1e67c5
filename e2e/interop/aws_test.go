package interop_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/awstest"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/sns"
	"github.com/evtoutbox/outbox/transports/sqs"
)

// readQueue prints the first three messages of a queue, as the manual's function decodes them.
const readQueue = `
import sys, boto3
region, endpoint, url = sys.argv[1:]
client, found = boto3.client("sqs", region_name=region, endpoint_url=endpoint or None), []
while len(found) < 3:
    batch = client.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=20, MessageAttributeNames=["All"], MessageSystemAttributeNames=["All"])
    for message in batch["Messages"]:
        headers, payload = decode(message)
        found.append({"Group": message["Attributes"]["MessageGroupId"], "Body": message["Body"], "Headers": headers, "Payload": base64.b64encode(payload).decode()})
        client.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
print(json.dumps(found))
`

func TestBoto3ReadsMessages(t *testing.T) {
	manual, err := os.ReadFile("../../docs/aws.md")
	require.NoError(t, err)
	decode := strings.Split(strings.Split(string(manual), "```python\n")[1], "```")[0]

	account := awstest.Shared(t)
	for service, open := range map[string]func(*testing.T, *awstest.Queue) (evtoutbox.Transport, error){
		"sqs": func(_ *testing.T, q *awstest.Queue) (evtoutbox.Transport, error) {
			return sqs.New(account.Config, sqs.Config{QueueURL: q.URL})
		},
		"sns": func(t *testing.T, q *awstest.Queue) (evtoutbox.Transport, error) {
			return sns.New(account.Config, sns.Config{TopicARN: q.NewTopic(t, true)})
		},
	} {
		t.Run(service, func(t *testing.T) {
			queue, plain, binary, event := account.NewQueue(t, true), message(), message(), message()
			binary.Payload, binary.Headers, event.Payload = []byte{0, 0xFF}, map[string]string{"Empty": ""}, nil
			transport, err := open(t, queue)
			require.NoError(t, err)
			events, err := cloudevents.New(transport, cloudevents.Config{Binding: cloudevents.AWS, Source: "/shop"})
			require.NoError(t, err)
			require.NoError(t, transport.Publish(t.Context(), plain))
			require.NoError(t, transport.Publish(t.Context(), binary))
			require.NoError(t, events.Publish(t.Context(), event))

			cmd := exec.CommandContext(t.Context(), awstest.Python(t), "-c", decode+readQueue, account.Config.Region, aws.ToString(account.Config.BaseEndpoint), queue.URL)
			cmd.Stderr = t.Output()
			out, err := cmd.Output()
			require.NoError(t, err)
			var got []struct {
				Group, Body string
				Headers     map[string]string
				Payload     []byte
			}
			require.NoError(t, json.Unmarshal(out, &got))
			require.Len(t, got, 3)
			assert.Equal(t, "customer-7", got[0].Group)
			assert.Equal(t, string(plain.Payload), got[0].Body)
			assert.Equal(t, plain.WireHeaders(), got[0].Headers)
			assert.Equal(t, binary.Payload, got[1].Payload)
			assert.Equal(t, binary.WireHeaders(), got[1].Headers)
			assert.Empty(t, got[2].Payload)
			assert.Equal(t, map[string]string{
				"Outbox-Id": "order.42", "Outbox-Topic": "orders.placed", "Outbox-Key": "customer-7", "Outbox-Created-At": "2024-03-01T12:00:00.123456Z",
				"ce_specversion": "1.0", "ce_id": "order.42", "ce_source": "/shop", "ce_type": "orders.placed", "ce_subject": "42",
				"ce_time": "2024-03-01T12:00:00.123456Z", "ce_partitionkey": "customer-7", "content-type": "application/json",
			}, got[2].Headers)
		})
	}
}
