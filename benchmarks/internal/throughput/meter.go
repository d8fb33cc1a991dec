package throughput

import (
	"errors"
	"maps"
	"runtime"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/internal/testutil"
)

// meter measures this process between start and stop, summed over such spans.
type meter struct {
	messages     int64
	elapsed, cpu time.Duration
	allocs       uint64
	sockets      int

	// external replaces CPU time and peak memory, and hides the other figures
	// about this process, when another did the work.
	external *usage
	// extra holds the figures that a contender measured itself.
	extra map[report.Metric]float64

	began       time.Time
	beganCPU    time.Duration
	beganAllocs uint64

	mu      sync.Mutex
	latency *hdrhistogram.Histogram
}

// usage is what a process has used.
type usage struct {
	cpu  time.Duration
	peak int64 // resident bytes; 0 if unknown
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func (m *meter) start() {
	m.beganAllocs, m.beganCPU, m.began = mallocs(), rig.CPUTime(), time.Now()
}

// stop ends a span in which so many messages were confirmed or handled. Call it
// before closing the client.
func (m *meter) stop(messages int64) {
	m.elapsed += time.Since(m.began)
	m.cpu += rig.CPUTime() - m.beganCPU
	m.allocs += mallocs() - m.beganAllocs
	m.messages += messages
	sockets, _ := testutil.CountSockets()
	m.sockets = max(m.sockets, sockets)
}

// observe records a latency. It is safe for concurrent use.
func (m *meter) observe(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.latency == nil {
		m.latency = hdrhistogram.New(1, int64(time.Hour), 3)
	}
	_ = m.latency.RecordValue(int64(min(max(d, 1), time.Hour))) // in range
}

func (m *meter) sample() (report.Sample, error) {
	if m.messages == 0 {
		return report.Sample{}, errors.New("no message was counted")
	}
	n := float64(m.messages)
	metrics := map[report.Metric]float64{report.Rate: n / m.elapsed.Seconds()}
	maps.Copy(metrics, m.extra)
	used := m.external
	if used == nil {
		used = &usage{m.cpu, rig.PeakMemory()}
		metrics[report.Allocs] = float64(m.allocs) / n
		if m.sockets > 0 {
			metrics[report.Sockets] = float64(m.sockets)
		}
	}
	if used.cpu > 0 {
		metrics[report.CPU] = float64(used.cpu) / n
	}
	if used.peak > 0 {
		metrics[report.Memory] = float64(used.peak)
	}
	if m.latency != nil {
		for metric, percent := range map[report.Metric]float64{report.P50: 50, report.P99: 99, report.P999: 99.9} {
			metrics[metric] = float64(m.latency.ValueAtPercentile(percent))
		}
	}
	return report.Sample{Messages: m.messages, Metrics: metrics}, nil
}
