package figures

import (
	"fmt"
	"math"
	"strings"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/benchmarks/internal/throughput"
)

// A workload is a scenario as the page names it.
type workload struct{ scenario, title string }

var (
	rates = []workload{
		{throughput.HeadlinePublish, "publish 100 B"},
		{"publish/sub-entries=none", "publish 100 B in sub-entries"},
		{"publish/partitions=300", "publish to 300 partitions"},
		{"consume/size=100", "consume 100 B"},
		{"consume/size=1000", "consume 1 KB"},
		{"consume/size=10000", "consume 10 KB"},
		{"consume/size=100000", "consume 100 KB"},
		{"consume/partitions=30", "consume 30 partitions"},
		{"consume/rtt=20ms", "consume over a 20 ms round trip"},
	}
	latencies = []workload{
		{"confirm/rate=1000", "to the confirm, at 1,000 a second"},
		{"end-to-end/rate=20000", "to the handler, at 20,000 a second"},
		{"service/orders", "a service's orders, at 20,000 a second"},
	}
	// contests are the workloads with a rival of their own.
	contests = []struct{ scenario, ours, theirs, sentence string }{
		{"keys/handler=5ms", "warren-64", "warren-1", "With a handler that takes 5 ms, `Concurrency: 64` handles %s, which is %.0fx the rate of one handler for each partition.\n"},
		{"pipeline/3-into-5", rig.NameWarren, "pure", "A pipeline from 3 partitions into 5 stores %s, which is %.2fx the rate of one without journals.\n"},
	}
)

// each calls do with the result of every workload that has one.
func (f *figures) each(workloads []workload, do func(workload, report.Result)) {
	for _, w := range workloads {
		for _, r := range f.results(w.scenario) {
			do(w, r)
		}
	}
}

func show(r report.Result, contender string, m report.Metric) string {
	return m.Show(r.Median(contender, m))
}

// versus shows one contender's rate over another's.
func versus(r report.Result, ours, theirs, format string, scale float64) string {
	ratio := r.Over(ours, theirs, report.Rate)
	if math.IsNaN(ratio) {
		return "-"
	}
	return fmt.Sprintf(format, scale*ratio)
}

// inBulk names a result's contender that uses SendBatch or RunChunks.
func inBulk(r report.Result) string {
	if strings.HasPrefix(r.Scenario, "publish/") {
		return rig.NameBatch
	}
	return rig.NameChunks
}

// writeSummary gives each workload one row.
func (f *figures) writeSummary() {
	f.printf("![The rate of each contender](charts/headline.svg)\n\n")
	rateRows := [][]string{{"workload", "Warren", "to the peer", "of the ceiling", "CPU a message", "in bulk", "of the ceiling", "CPU a message"}}
	f.each(rates, func(w workload, r report.Result) {
		bulk := inBulk(r)
		rateRows = append(rateRows, []string{
			w.title, show(r, rig.NameWarren, report.Rate) + " " + r.Spread(rig.NameWarren, report.Rate), versus(r, rig.NameWarren, rig.NamePeer, "%.1fx", 1),
			versus(r, rig.NameWarren, rig.NameCeiling, "%.0f%%", 100), show(r, rig.NameWarren, report.CPU),
			show(r, bulk, report.Rate), versus(r, bulk, rig.NameCeiling, "%.0f%%", 100), show(r, bulk, report.CPU),
		})
	})
	latencyRows := [][]string{{"latency", "Warren: p50, p99", "CPU a message", "the peer: p50, p99", "CPU a message"}}
	f.each(latencies, func(w workload, r report.Result) {
		row := []string{w.title}
		for _, c := range []string{rig.NameWarren, rig.NamePeer} {
			row = append(row, show(r, c, report.P50)+", "+show(r, c, report.P99), show(r, c, report.CPU))
		}
		latencyRows = append(latencyRows, row)
	})
	f.tables(rateRows, latencyRows)
	for _, c := range contests {
		for _, r := range f.results(c.scenario) {
			f.printf(c.sentence, show(r, c.ours, report.Rate), r.Over(c.ours, c.theirs, report.Rate))
		}
	}
	for _, r := range f.results("pipeline/rate=20000") {
		f.printf("At 20,000 a second, the median from a sender through a pipeline to a reader is %s, and %s without journals.\n", show(r, rig.NameWarren, report.P50), show(r, "pure", report.P50))
	}
	f.printf("\nEach is the median of %d runs of `%s` (%s; %s).\n\n", len(f.runs), f.median.Command, f.median.Broker, f.median.Machine)
}

// writeHeadline is the README's table.
func (f *figures) writeHeadline() {
	rows := [][]string{{"work", "Warren", "the official client", "ratio"}}
	add := func(scenario, contender, title string) {
		for _, r := range f.results(scenario) {
			rows = append(rows, []string{title, show(r, contender, report.Rate), show(r, rig.NamePeer, report.Rate), versus(r, contender, rig.NamePeer, "%.1fx", 1)})
		}
	}
	add(throughput.HeadlinePublish, rig.NameWarren, "publish, confirmed and deduplicated")
	add("publish/sub-entries=none", rig.NameWarren, "publish in sub-entries, which the official client lacks on super streams")
	add("consume/size=100", rig.NameWarren, "consume")
	add("consume/size=100", rig.NameChunks, "consume with `RunChunks`")
	f.tables(rows)
}
