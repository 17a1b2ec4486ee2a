#!/usr/bin/env bash
# Usage: install-packages.sh GROUP...
# Installs the missing packages of those groups in packages.txt. Without APT it only lists them.
set -euo pipefail

wanted=()
while read -r group package; do
  if [[ " $* " == *" $group "* && -n $package ]]; then wanted+=("$package"); fi
done <"$(dirname "$0")/packages.txt"

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
  echo "Sluice needs this system's equivalents of these Debian packages: ${wanted[*]}" >&2
  exit 0
fi

# A name counts as installed also when an installed package provides it, as pkgconf does pkg-config.
installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Package}:${Architecture} ${Provides}\n' |
  sed -n 's/^installed //p' | tr ',\n' '  ')
missing=()
for package in "${wanted[@]}"; do
  if [[ " $installed" != *" $package "* ]]; then missing+=("$package"); fi
done
if ((${#missing[@]} == 0)); then exit 0; fi

root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
    exit 1
  fi
  root=(sudo)
fi
apt=("${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)

if [[ "${missing[*]} " == *":arm64 "* ]]; then "${root[@]}" dpkg --add-architecture arm64; fi

install_missing() { "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2; }

echo "Installing missing packages: ${missing[*]}" >&2
# The package lists are absent on a fresh system, and on an old one they may name files that are gone.
if ! apt-get --simulate install "${missing[@]}" &>/dev/null || ! install_missing; then
  "${apt[@]}" update >&2 || echo "Some package lists could not be updated; trying with the rest." >&2
  install_missing
fi
