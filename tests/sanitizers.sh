#!/usr/bin/env bash
# Builds the core with AddressSanitizer and UBSan, outside the checkout, and runs tests against it.
#
#   tests/sanitizers.sh PYTEST_ARGUMENT...      (needs gcc, and the environment of `make test`)
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/source"
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -C "$work/source"
flags="-O1 -g1 -fwrapv -fsanitize=address,undefined -fno-sanitize-recover=all"
CC=gcc CFLAGS=$flags .venv/bin/pip install -q --no-deps --target "$work/lib" "$work/source"

# Python's own allocator would hide an overrun within its pools. It never frees some things.
export PYTHONPATH=$work/lib PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
export LD_PRELOAD
field=$(.venv/bin/python -I -c 'import os, sys; sys.path.insert(0, os.environ["PYTHONPATH"])
import vecenv.table.field as field; print(field.__file__)')
grep -q __asan_report "$field" || { echo "$field is not a sanitized build" >&2; exit 1; }
# Only Python's streams are captured, so that a report is not lost with its process.
.venv/bin/pytest --capture=sys "$@"
