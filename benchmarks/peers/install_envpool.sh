#!/usr/bin/env bash
# Builds the environment in which envpool_mpe.py runs.
#
#   benchmarks/peers/install_envpool.sh PYTHON      (3.12 or newer)
set -euo pipefail
python=${1:?give the path of Python 3.12 or newer}
root=$(cd "$(dirname "$0")/../.." && pwd)
venv=${VECENV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vecenv}/venvs/envpool_mpe

"$python" -m venv --clear "$venv"
"$venv/bin/pip" install -q -c "$root/constraints.txt" envpool==1.2.7 -e "$root"
# 1.2.9 has MPE2, but asks for assets that cannot be installed. MPE2 runs on those of 1.2.7.
"$venv/bin/pip" install -q --no-deps envpool==1.2.9
echo "run: $venv/bin/python $root/benchmarks/envpool_mpe.py"
