package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// otlp returns one of OpenTelemetry's own variables, which the exporter reads too.
func (d *daemon) otlp(name string) string {
	return strings.TrimSpace(cmp.Or(d.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), d.Getenv("OTEL_EXPORTER_OTLP_"+name)))
}

func (d *daemon) wantsTraces(ctx context.Context) bool {
	exporter := strings.ToLower(d.Getenv("OTEL_TRACES_EXPORTER"))
	asked := strings.Contains(exporter, "otlp") || exporter == "" && d.otlp("ENDPOINT") != ""
	if !asked || strings.EqualFold(d.Getenv("OTEL_SDK_DISABLED"), "true") {
		return false
	}
	if strings.EqualFold(d.otlp("PROTOCOL"), "grpc") {
		d.log.WarnContext(ctx, "traces are not exported by gRPC; set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and the endpoint to the collector's HTTP port")
		return false
	}
	return true
}

// exporter sends traces with the certificates that its files hold now.
type exporter struct {
	follower

	mu      sync.Mutex // A shutdown that has timed out overlaps an export.
	current trace.SpanExporter
	files   connect.Files
}

func (d *daemon) newExporter(ctx context.Context) (_ *exporter, err error) {
	// The SDK would print its errors unmasked, and a malformed header with them.
	otel.SetLogger(logr.FromSlogHandler(d.log.Handler()).V(1))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		d.log.WarnContext(ctx, "OpenTelemetry reported an error", "error", d.printable(err.Error()))
	}))
	d.maskHeaders(d.Getenv("OTEL_EXPORTER_OTLP_HEADERS") + "," + d.Getenv("OTEL_EXPORTER_OTLP_TRACES_HEADERS"))
	e := &exporter{follower: follower{daemon: d, log: d.log, read: func() connect.Files {
		files := connect.Files{}
		for _, name := range []string{"CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"} {
			files.Add("OTEL_EXPORTER_OTLP_"+name, d.otlp(name))
		}
		return files
	}}}
	e.files = e.read()
	e.current, err = otlptracehttp.New(ctx)
	return e, err
}

// maskHeaders masks each long word after a header's name. The headers hold the
// collector's login, and may be written as "Name: value" by mistake.
func (d *daemon) maskHeaders(list string) {
	const shortestToken = 8 // "Bearer" is shorter.
	for header := range strings.SplitSeq(list, ",") {
		plain, _ := url.PathUnescape(header)
		for _, spelling := range []string{header, plain} {
			for i, word := range strings.FieldsFunc(spelling, func(r rune) bool { return strings.ContainsRune("=: \r\n", r) }) {
				if i > 0 && len(word) >= shortestToken {
					d.Connector.Secrets.Add(word)
				}
			}
		}
	}
}

// ExportSpans puts failures in our log.
func (e *exporter) ExportSpans(ctx context.Context, spans []trace.ReadOnlySpan) error {
	e.step(ctx, e.files, func(files connect.Files) error { return e.replace(ctx, files) })
	if err := e.current.ExportSpans(ctx, spans); err != nil {
		e.log.WarnContext(ctx, "could not export traces", "error", e.daemon.printable(err.Error()))
	}
	return nil
}

// replace tries the files first, since the SDK would go on without one that is broken.
func (e *exporter) replace(ctx context.Context, files connect.Files) error {
	if path := e.daemon.otlp("CERTIFICATE"); path != "" {
		if authorities, _ := os.ReadFile(path); !x509.NewCertPool().AppendCertsFromPEM(authorities) {
			return errors.New("the file holds no certificate")
		}
	}
	if cert, key := e.daemon.otlp("CLIENT_CERTIFICATE"), e.daemon.otlp("CLIENT_KEY"); cert != "" && key != "" {
		if _, err := tls.LoadX509KeyPair(cert, key); err != nil {
			return err
		}
	}
	fresh, err := otlptracehttp.New(ctx)
	if err != nil {
		return err
	}
	_ = e.Shutdown(ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.current, e.files = fresh, files
	return nil
}

// Shutdown implements [trace.SpanExporter].
func (e *exporter) Shutdown(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.current.Shutdown(ctx)
}
