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

	// idle is what the process had resident before the contender began.
	idle int64
	// extra holds the figures that a contender measured itself.
	extra map[report.Metric]float64

	began       time.Time
	beganCPU    time.Duration
	beganAllocs uint64

	mu      sync.Mutex
	latency *hdrhistogram.Histogram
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
	metrics[report.Allocs] = float64(m.allocs) / n
	if m.sockets > 0 {
		metrics[report.Sockets] = float64(m.sockets)
	}
	if m.cpu > 0 {
		metrics[report.CPU] = float64(m.cpu) / n
	}
	if peak := rig.PeakMemory(); peak > 0 {
		metrics[report.Memory], metrics[report.AddedMemory] = float64(peak), float64(peak-m.idle)
	}
	if m.latency != nil {
		for metric, percent := range map[report.Metric]float64{report.P50: 50, report.P99: 99, report.P999: 99.9} {
			metrics[metric] = float64(m.latency.ValueAtPercentile(percent))
		}
	}
	return report.Sample{Messages: m.messages, Metrics: metrics}, nil
}
