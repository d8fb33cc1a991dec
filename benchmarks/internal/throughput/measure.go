package throughput

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
)

func init() { rig.Roles["measure"] = measure }

// measureInWorker runs the job's contender once, in a process of its own.
func measureInWorker(ctx context.Context, j rig.Job) (sample report.Sample, err error) {
	j.Role = "measure"
	var out bytes.Buffer
	w, err := rig.StartWorker(ctx, j, &out)
	if err != nil {
		return sample, err
	}
	if err := w.Wait(); err != nil {
		return sample, errors.Join(context.Cause(ctx), err)
	}
	return sample, json.Unmarshal(out.Bytes(), &sample)
}

func measure(ctx context.Context, j rig.Job) error {
	contenders := findScenario(j.Scenario).contenders
	c := contenders[slices.IndexFunc(contenders, func(c contender) bool { return c.name == j.Contender })]
	m := meter{idle: rig.PeakMemory()}
	if err := profiled(j.Profile, func() error { return c.run(ctx, j, &m) }); err != nil {
		return err
	}
	sample, err := m.sample()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(sample)
}

// profiled runs f, and writes its CPU and heap profiles if prefix is set.
func profiled(prefix string, f func() error) error {
	if prefix == "" {
		return f()
	}
	var cpu, heap bytes.Buffer
	if err := pprof.StartCPUProfile(&cpu); err != nil {
		return err
	}
	err := f()
	pprof.StopCPUProfile()
	runtime.GC()
	return errors.Join(err, pprof.WriteHeapProfile(&heap),
		os.WriteFile(prefix+".cpu.pprof", cpu.Bytes(), 0o644), os.WriteFile(prefix+".heap.pprof", heap.Bytes(), 0o644))
}
