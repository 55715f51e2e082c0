#!/usr/bin/env bash
# Runs the default suite on the last commit at both ends of what is supported.
#
#   tests/versions.sh [oldest] [newest]
#
# OLDEST_PYTHON and NEWEST_PYTHON name the interpreters.
set -euo pipefail
unset PYTHONDONTWRITEBYTECODE PYTHONPATH
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
[ $# -gt 0 ] || set -- oldest newest

for end in "$@"; do
  case $end in
    oldest) python=${OLDEST_PYTHON:-python3.10} pins=$root/tests/oldest.txt ;;
    newest) python=${NEWEST_PYTHON:-python3.13} pins=/dev/null ;;
    *) echo "choose oldest or newest, not $end" >&2; exit 2 ;;
  esac
  echo "== $end, on $("$python" --version)"
  git clone -q "$root" "$work/$end"
  cd "$work/$end"
  "$python" -m venv .venv
  .venv/bin/pip install -q -c "$pins" -e '.[test]'
  .venv/bin/pytest -q -n 2
done
