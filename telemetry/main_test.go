package telemetry_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/telemetry"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// rig is a broker, and telemetry whose output can be read.
type rig struct {
	*streamtest.Env
	tel      *telemetry.Telemetry
	tracer   trace.Tracer
	spans    *tracetest.SpanRecorder
	registry *prometheus.Registry
}

// newRig records spans, unless it is given a provider.
func newRig(t *testing.T, traces trace.TracerProvider) *rig {
	r := &rig{Env: streamtest.Shared(t), spans: tracetest.NewSpanRecorder(), registry: prometheus.NewRegistry()}
	reader, err := exporter.New(exporter.WithRegisterer(r.registry))
	r.Must(err)
	if traces == nil {
		traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	}
	r.tracer = traces.Tracer("test")
	r.tel, err = telemetry.New(telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), TracerProvider: traces})
	r.Must(err)
	return r
}

// page is what Prometheus would fetch.
func (r *rig) page() string {
	page := httptest.NewRecorder()
	promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return page.Body.String()
}

// scrape sums the series of a metric that have all the labels, or gives -1 if
// there is none.
func (r *rig) scrape(name string, labels ...string) float64 {
	sum := -1.0
	for line := range strings.Lines(r.page()) {
		if strings.HasPrefix(line, name+"{") && !slices.ContainsFunc(labels, func(l string) bool { return !strings.Contains(line, l) }) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			r.Must(err)
			sum = max(sum, 0) + value
		}
	}
	return sum
}

func (r *rig) await(want float64, name string, labels ...string) {
	r.T.Helper()
	testutil.Eventually(r.T, name+" to be "+strconv.FormatFloat(want, 'f', -1, 64), func() bool { return r.scrape(name, labels...) == want })
}

// span waits for the first span of a name to end.
func (r *rig) span(name string) (found sdktrace.ReadOnlySpan) {
	r.T.Helper()
	testutil.Eventually(r.T, "the span "+name, func() bool {
		for _, found = range r.spans.Ended() {
			if found.Name() == name {
				return true
			}
		}
		return false
	})
	return found
}
