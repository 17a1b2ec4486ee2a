#!/usr/bin/env bash
# Usage: check-newest.sh
# Checks the syntax of all C++ sources, with warnings as errors, against the newest GCC, CMake and libraries of
# conda-forge, which rolling distributions soon have. It needs micromamba, and renews its copy of them once a week.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/newest
packages=(gxx cmake fmt libboost-devel cli11 nlohmann_json gtest benchmark pcre2 libutf8proc icu libhwloc libcurl
  openssl libedit xxhash openmpi libpng zlib libjpeg-turbo libwebp-base giflib libexif)
if [[ -z $(find "$prefix/complete" -mtime -7 2>/dev/null) || $(<"$prefix/complete") != "${packages[*]}" ]]; then
  rm -rf "$prefix"
  micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
  echo "${packages[*]}" >"$prefix/complete"
fi
micromamba list --prefix "$prefix" '^(gxx|cmake|fmt|libboost|cli11|nlohmann_json|gtest|openmpi)$'

# conda-forge's Open MPI comes without the headers of PMIx, so the system's pkg-config finds the system's.
scripts/install-packages.sh build mpi

# The flag belongs to the build type, so that CMake's own trial programs are still linked.
"$prefix/bin/cmake" -B build-newest -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$prefix" \
  -DCMAKE_CXX_COMPILER="$prefix/bin/g++" -DCMAKE_BUILD_TYPE=Syntax -DCMAKE_CXX_FLAGS_SYNTAX=-fsyntax-only \
  -DSLUICE_WERROR=ON -DSLUICE_CUDA=OFF -DSLUICE_ISAS="avx2;avx512;neon"
ninja -C build-newest -t targets all | sed -n 's/\.o: .*/.o/p' |
  xargs ninja -C build-newest -k 0 -j "$(getconf _NPROCESSORS_ONLN)"
