#!/usr/bin/env bash
# Usage: standalone.sh BUILD_FOLDER ARCHIVE.tar.gz
# Packs the program with all that it loads, the C library and its loader included, so that it needs only a kernel.
# The files come from this system, whose dpkg tells their licences and sources. launcher.cpp reads this layout.
set -euo pipefail
build=$1
archive=$2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
name=$(basename "$archive" .tar.gz)
root=$work/$name
lib=$root/lib

# The library is left out, since it must share the C library of the program that loads it.
cmake --install "$build" --component main --strip --prefix "$work/installed" >/dev/null
mkdir -p "$root/bin" "$lib/locale/C.utf8"
mv "$work/installed/share" "$root"
mv "$work/installed/bin/sluice" "$lib/sluice.bin"
strip -o "$root/bin/sluice" "$build/packaging/launcher"

borrowed=()
# borrow FILE DESTINATION
borrow() {
  cp --dereference "$1" "$2"
  borrowed+=("$1")
}

loaded=$(ldd "$lib/sluice.bin")
while read -r soname arrow path _; do
  if [[ $arrow == "=>" ]]; then
    borrow "$path" "$lib/$soname"
  elif [[ $soname == /* ]]; then
    borrow "$soname" "$lib/sluice"
  fi
  if [[ $soname == libc.so.6 ]]; then glibc=$(dirname "$path"); fi
done <<<"$loaded"
# NVIDIA's driver loads these, and they must match the C library.
for stub in libdl.so.2 libpthread.so.0 librt.so.1; do borrow "$glibc/$stub" "$lib"; done

# The line editor needs a UTF-8 locale and the terminal's description.
borrow /usr/lib/locale/C.utf8/LC_CTYPE "$lib/locale/C.utf8"
for terminal in $(dpkg-query --listfiles ncurses-base | grep '/terminfo/./'); do
  mkdir -p "$lib/terminfo/$(basename "$(dirname "$terminal")")"
  borrow "$terminal" "$lib/terminfo/${terminal#*/terminfo/}"
done

# Mozilla's authorities only: the system's own list may have private ones.
authorities=(/usr/share/ca-certificates/mozilla/*.crt)
awk 1 "${authorities[@]}" >"$lib/ca-certificates.crt"
borrowed+=("${authorities[0]}")

# dpkg knows a file under /lib or under /usr/lib, though they are one folder.
patterns=()
for file in "${borrowed[@]}"; do
  file=$(realpath "$file")
  patterns+=("*${file#/usr}")
done
packages=$(dpkg-query --search "${patterns[@]}" | sed -n 's/: .*//p' | grep -v '^diversion' | sort --unique)
licences=$root/share/doc/sluice/licenses/bundled
mkdir -p "$licences"
cp --recursive --dereference /usr/share/common-licenses "$licences"
{
  echo "lib/ has unchanged files from these packages of $(sed -n 's/^PRETTY_NAME=//p' /etc/os-release)."
  echo "'apt-get source SOURCE=VERSION' fetches the sources of each, and you may replace any of the files."
  for package in $packages; do
    cp "/usr/share/doc/${package%:*}/copyright" "$licences/${package%:*}.txt"
    dpkg-query --show --showformat='${Package} ${source:Package}=${source:Version}\n' "$package"
  done
} >"$licences/SOURCES.txt"

tar --create --gzip --owner=0 --group=0 --file "$archive" --directory "$work" "$name"
echo "Wrote $archive"
