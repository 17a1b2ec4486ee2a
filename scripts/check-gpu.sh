#!/usr/bin/env bash
# Usage: check-gpu.sh [TRAINED_MODEL]
# Checks and times the CUDA backend in under ten minutes. Run it from the bundle that `make gpu-check` writes.
# Each step's output goes to a file in $OUT, by default ./gpu-results. Exits with 1 if a step fails or runs
# out of time.
set -uo pipefail

here=$(dirname "$(realpath "$0")")
sluice=$here/bin/sluice
if [[ ! -x $sluice ]]; then
  echo "$0 runs from its bundle; see 'make gpu-check'" >&2
  exit 2
fi
results=${OUT:-gpu-results}
mkdir -p "$results" || exit 2
work=$(mktemp -d) || exit 2
trap 'rm -rf "$work"' EXIT
export SLUICE_TEST_DATA=$here/data PYTHONDONTWRITEBYTECODE=1

DEADLINE=580
status=0
: >"$results/summary.txt"

report() { printf '%-20s%s\n' "$1" "$2" | tee --append "$results/summary.txt"; }

# step NAME SECONDS COMMAND...
step() {
  local name=$1 start=$SECONDS limit=$(($2 < DEADLINE - SECONDS ? $2 : DEADLINE - SECONDS)) code=124
  shift 2
  : >"$results/$name.txt"
  if ((limit > 0)); then
    timeout --kill-after 5 "$limit" "$@" &>"$results/$name.txt"
    code=$?
  fi
  case $code in
    0) report "$name" "passed in $((SECONDS - start)) s" ;;
    124) report "$name" "OUT OF TIME" ;;
    *) report "$name" "FAILED: $(tail -n 1 "$results/$name.txt")" ;;
  esac
  if ((code != 0)); then status=1; fi
  return "$code"
}

# same_logits SLUICE FOLDER MODEL_AND_FLAGS...
# The passes of 3 tokens fill the expert cache, and those of 150 copy experts.
# shellcheck disable=SC2317
same_logits() {
  local sluice=$1 work=$2 chunk
  shift 2
  echo "[$(seq --separator , 1000 1299)]" >"$work/tokens.json"
  set -- "$@" --tokens "$work/tokens.json"
  "$sluice" logits "$@" --output "$work/gpu.npy" || return
  for chunk in 3 150; do
    "$sluice" logits "$@" --output "$work/$chunk.npy" --chunk "$chunk" --experts cpu --expert-cache 1500M || return
    cmp "$work/gpu.npy" "$work/$chunk.npy" || return
  done
}
export -f same_logits

has() { command -v "$1" >/dev/null; }

if has nvidia-smi; then timeout 10 nvidia-smi &>"$results/card.txt"; fi
step quick-self-test 60 "$sluice" self-test --device cuda --quick
if ! grep --quiet '^cuda, ' "$results/quick-self-test.txt"; then exit 1; fi # there is no card to go on with
step tests 120 "$here/bin/card_tests"
step self-test 150 "$sluice" self-test --device cuda

step replayed-routes 60 "$here/bin/offload_bench" 6

if ! has python3; then
  report bench "skipped: there is no python3 to write its model"
elif step make-model 90 python3 "$here/bench/make_model.py" kimi-linear q4_k_m "$work/model.gguf"; then
  model=("$work/model.gguf" --device cuda)
  step bench 60 "$sluice" bench "${model[@]}" -p 8192 -n 128 -r 2
  step bench-profile 60 "$sluice" bench "${model[@]}" -p 512 -n 32 --profile
  step bench-batch 60 "$sluice" bench "${model[@]}" -p 0 -n 32 --batch 32 --depth 8192 --copy-depth
  # The model has a quarter of the experts, so this cache holds the share that a card of 12 GB would.
  offloaded=("${model[@]}" -t 6 --experts cpu --expert-cache 1500M --device-memory 12G)
  step bench-offloaded 60 "$sluice" bench "${offloaded[@]}" -p 8192 -n 128 -r 2
  step same-logits 60 bash -c 'same_logits "$@"' - "$sluice" "$work" "${model[@]}"
fi

if (($# == 0)) || ! has python3; then
  report controls "skipped: they need a trained model and python3"
else
  step controls 180 python3 "$here/check_controls.py" "$1" --sluice "$sluice" -- --device cuda
fi

PATH=$PATH:/usr/local/cuda/bin
if has compute-sanitizer; then
  for tool in memcheck synccheck racecheck; do
    step "$tool" 60 compute-sanitizer --tool "$tool" --target-processes all --error-exitcode 1 \
      "$sluice" self-test --device cuda --quick
  done
  step memcheck-offloading 60 compute-sanitizer --target-processes all --error-exitcode 1 \
    "$here/bin/card_tests" --gtest_filter='OffloadedLayers.*:CudaSampling.*'
else
  report compute-sanitizer "skipped: it is not installed"
fi

echo "All output is in $results, after $SECONDS s."
exit "$status"
