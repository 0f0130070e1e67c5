package redact_test

import (
	"errors"
	"fmt"
	"io"

	"github.com/evtoutbox/outbox/redact"
)

func ExampleFilter() {
	var filter redact.Filter
	filter.Add("", "a", "localhost", "hunter2", "hunter2-twice")
	fmt.Println(filter.Text("a hunter2-twice at amqp://guest:p@ss@localhost/"))
	// Output: a *** at amqp://***@localhost/
}

func ExampleFilter_Error() {
	var filter redact.Filter
	filter.Add("tok/3n+x")

	// The server repeats the token as it stood in the URL.
	err := filter.Error(fmt.Errorf("no access for ?token=tok%%2F3n%%2Bx: %w", io.EOF))
	fmt.Println(err)
	fmt.Println(errors.Is(err, io.EOF))
	// Output:
	// no access for ?token=***: EOF
	// true
}

func ExampleFilter_Truncated() {
	var filter redact.Filter
	filter.AddEvenWords("swordfish")
	fmt.Println(filter.Truncated("the password sword"))
	// Output: the password ***
}
