#!/usr/bin/env bash
# Runs the C++ tests under AddressSanitizer and UBSan, in a copy of the tree. Needs g++.
# The portable variant gets AVX-512's vector width, so those shapes are tested on any processor.
set -euo pipefail
cd "$(dirname "$0")/.."
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git ls-files --cached --others --exclude-standard | tar --create --files-from - | tar --extract -C "$copy"
cd "$copy"

sed -i 's/"portable": \[\]/"portable": ["-DFASTOPS_WIDE"]/; s/"-O3", "-g0"/"-O1", "-g1"/' setup.py
checks="-fsanitize=address,undefined -fno-sanitize-recover=all"
CPPFLAGS=$checks LDFLAGS=$checks python setup.py --quiet build_ext --inplace
mv models fastops/

LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 FASTOPS_CPU=portable \
  python -m pytest -q --capture=sys -k "(cpu or native) and not compile" "$@"
