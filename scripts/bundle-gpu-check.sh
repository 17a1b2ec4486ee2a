#!/usr/bin/env bash
# Usage: bundle-gpu-check.sh BUILD_FOLDER
# Writes BUILD_FOLDER/sluice-gpu-check.tar.gz: check-gpu.sh and all that it needs but a driver and Python.
set -euo pipefail
build=$(realpath "$1")
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/sluice-gpu-check
mkdir -p "$bundle"/{bin,lib,bench/models,data}

# The C library and its loader come too, so the other machine may be older.
for program in sluice card_tests bench/offload_bench; do
  name=$(basename "$program")
  strip -o "$bundle/lib/$name" "$build/$program"
  ldd "$build/$program" | grep -o '/[^ ]*' | xargs cp --dereference --target-directory "$bundle/lib"
  cat >"$bundle/bin/$name" <<'END'
#!/bin/sh
lib=$(dirname "$0")/../lib
exec "$lib"/ld-linux* --library-path "$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$lib/$(basename "$0")" "$@"
END
  chmod +x "$bundle/bin/$name"
done
# The driver loads these, and they must match the C library.
libc=$(ldd "$build/sluice" | grep -o '/[^ ]*/libc\.so\.6')
cp --dereference "$(dirname "$libc")"/lib{dl.so.2,pthread.so.0,rt.so.1} "$bundle/lib"

cp scripts/check-gpu.sh scripts/check_controls.py "$bundle"
cp bench/make_model.py "$bundle/bench"
cp bench/models/{__init__,gguf_file,shapes}.py "$bundle/bench/models"
cp --recursive tests/data/models "$bundle/data"

tar --create --gzip --file "$build/sluice-gpu-check.tar.gz" --directory "$work" sluice-gpu-check
du --apparent-size --si "$build/sluice-gpu-check.tar.gz"
