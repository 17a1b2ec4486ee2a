#!/usr/bin/env bash
# Usage: unless-passed.sh PATH... -- COMMAND...
# Runs a check, unless it has passed before with the same files at those paths, the same build files, the same
# packages and the same kind of processor. Passes are remembered in the user's cache folder, so clones share them.
# With SLUICE_CHECK_ALL=1 it always runs.
set -euo pipefail
cd "$(dirname "$0")/.."

paths=(.ci CMakeLists.txt CMakePresets.json Makefile scripts tests/CMakeLists.txt tests/support)
while [[ $1 != -- ]]; do
  if [[ ! -e $1 ]]; then
    echo "$0: there is no $1" >&2
    exit 2
  fi
  paths+=("$1")
  shift
done
shift

fingerprint() {
  {
    echo "$* ${CMAKE_FLAGS-}"
    # A file that is deleted and not yet committed adds an error to the hash instead of its contents.
    git ls-files -z --cached --others --exclude-standard -- "${paths[@]}" | xargs -0 sha256sum 2>&1 || true
    c++ --version
    grep --max-count=1 -E '^(flags|Features)' /proc/cpuinfo
    awk '/^[a-z]/ { sub("BOOST", "*", $2); print $2 }' scripts/packages.txt |
      xargs dpkg-query --show libc6 libstdc++6 2>&1 || true
  } | sha256sum | cut -d ' ' -f 1
}

passes=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/checks
mkdir -p "$passes"
find "$passes" -type f -mtime +30 -delete

before=$(fingerprint "$@")
if [[ -e $passes/$before && ${SLUICE_CHECK_ALL-} != 1 ]]; then
  echo "Skipped: this has passed before, and nothing that it uses has changed."
  exit 0
fi
rm -f "$passes/$before"
"$@"
# Files that were edited meanwhile have not been checked.
if [[ $(fingerprint "$@") == "$before" ]]; then touch "$passes/$before"; fi
