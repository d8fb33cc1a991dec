#!/usr/bin/env bash
# Takes every figure into results/, and writes docs/performance.md's, the README's
# and results/tables.md. Run it on a quiet machine. Arguments pick steps, and
# "figures.sh page report" is enough for the page and the README.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

run() {
	local name=$1
	shift
	go run ./benchmarks "$@" --out "results/$name"
}

step_sweeps() {
	run sweeps size partitions senders send-wait compression groups latency keys queues shovel tls rtt cluster \
		--runs 3 --duration 500ms --scale 0.25
}
step_memory() { run memory memory; }
step_cli() { run cli cli --runs 3; }
# After the sweeps: of a scenario that is in both, the page shows the newer run.
step_targets() { run targets targets; }
step_page() { run page page; }
step_chaos() { run chaos chaos --faults 50 --messages 5000000 --kinds kill:4,pause:4,silence:3,cut:13,rolling:1; }
# The official client needs most of a minute to recover, so this one waits for it.
step_spaced() { run chaos-spaced chaos --faults 5 --messages 500000 --settle 70s; }
step_soak() { run soak soak; }
step_report() { go run ./benchmarks report results --tables results/tables.md; }

steps=("$@")
if [[ $# -eq 0 ]]; then
	steps=(sweeps memory cli page chaos spaced soak report)
fi
for step in "${steps[@]}"; do
	if ! declare -F "step_$step" >/dev/null; then
		echo "unknown step: $step (sweeps, memory, cli, targets, page, chaos, spaced, soak, report)" >&2
		exit 2
	fi
done
status=0 # A failure is a result too, so the other steps still run.
for step in "${steps[@]}"; do
	echo "== $step (at ${SECONDS}s)"
	"step_$step" || status=1
done
exit $status
