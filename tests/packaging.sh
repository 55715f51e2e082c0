#!/usr/bin/env bash
# Installs the last commit as users do, each way into a clean environment outside the checkout,
# and runs the main job and games on mock servers. It runs them from a clone, as a new user may.
set -euo pipefail
unset PYTHONDONTWRITEBYTECODE PYTHONPATH
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone -q "$root" source
"${PYTHON:-python3}" -m venv tools
tools/bin/pip install -q build
tools/bin/python -m build --outdir dist source > build.log 2>&1 || { cat build.log; exit 1; }

try() {
  local way=$1 with_c=$2 requirement=$3
  echo "== $way"
  "${PYTHON:-python3}" -m venv --without-pip "$way"
  tools/bin/pip --python "$way/bin/python" install -q --no-compile -c "$root/constraints.txt" \
    "vecenv[pettingzoo] @ $requirement"
  "$way/bin/python" - "$with_c" <<'PYTHON'
import importlib.resources, importlib.util, json, subprocess, sys

import vecenv.servers.service.server  # loads the descriptor sets of the service
from vecenv.compiled import COMPILED, DESCRIPTION

assert COMPILED == (sys.argv[1] == "yes"), DESCRIPTION
assert importlib.util.find_spec("servers") is None
files = [file.name for file in importlib.resources.files("vecenv").iterdir()]
assert "py.typed" in files and any(name.endswith(".proto") for name in files)
for game, envs, steps in [
    ("mpe:simple_spread", 64, 25),
    ("lbf:Foraging-8x8-2p-1f-v3", 8, 60),
    ("rware:rware-tiny-2ag-v2", 8, 25),
    ("pettingzoo:simple_spread", 4, 25),
    ("mock:footsies", 2, 20),
    ("mock:malmo", 2, 20),
    ("python:mpe2.simple_v3.parallel_env", 2, 5),
]:
    run = [f"{sys.prefix}/bin/vecenv", "run", game, f"--envs={envs}", f"--steps={steps}", "--json"]
    summary = json.loads(subprocess.check_output(run, cwd="source"))
    assert (summary["steps"], summary["faults"]) == (envs * steps, 0), summary
    print(game, "ran")
PYTHON
}

try wheel yes "file://$(echo "$work"/dist/*.whl)"
try git yes "git+file://localhost$work/source"
CC=false PIP_NO_CACHE_DIR=1 try sdist-without-a-compiler no "file://$(echo "$work"/dist/*.tar.gz)"
