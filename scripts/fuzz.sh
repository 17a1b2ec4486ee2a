#!/usr/bin/env bash
# Usage: fuzz.sh BUILD_FOLDER SECONDS [TARGET...]
# Runs each target, or all, for that long. Its corpus, its log and any input that shows a fault stay in
# BUILD_FOLDER/fuzz/TARGET.
set -euo pipefail
build=$1
seconds=$2
shift 2
targets=("$@")
if (($# == 0)); then mapfile -t targets < <(env -u TARGET "$build/fuzzer"); fi

status=0
for target in "${targets[@]}"; do
  folder=$build/fuzz/$target
  mkdir -p "$folder/corpus"
  if TARGET=$target SEEDS=$folder/corpus UBSAN_OPTIONS=print_stacktrace=1 "$build/fuzzer" "$folder/corpus" \
    -max_total_time="$seconds" -timeout=20 -artifact_prefix="$folder/" 2>"$folder/log"; then
    echo "$target: $(grep DONE "$folder/log")"
  else
    echo "$target: FAILED; see $folder/log"
    status=1
  fi
done
exit $status
