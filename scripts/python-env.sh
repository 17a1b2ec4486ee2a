#!/usr/bin/env bash
# Usage: python-env.sh REQUIREMENTS
# Prints the folder of a Python environment with those packages. There is one for each set of pins, so clones share
# it and a new pin takes effect.
set -euo pipefail

python=/usr/bin/python3
if [[ ! -x $python ]]; then python=python3; fi
key=$({ "$python" --version && cat "$1"; } | cksum | cut -d ' ' -f 1)
venv=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/venv-$key
if [[ ! -e $venv/complete ]]; then
  "$python" -m venv --clear "$venv" >&2
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$1" >&2
  touch "$venv/complete"
fi
echo "$venv"
