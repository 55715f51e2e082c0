"""Installs the peers, and starts the processes in which they are timed."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
_USER_CACHE = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
CACHE = Path(os.environ.get("VECENV_CACHE") or Path(_USER_CACHE, "vecenv")).resolve()
VENV = CACHE / "venvs" / "peers"
PUFFERLIB = VENV / "own" / "pufferlib"

# The distribution behind each module in `runners`.
_PACKAGES = {"puffer": "pufferlib"}
_SHARED = ["numpy", "gymnasium", "pettingzoo", "mpe2"]


class TrialError(Exception):
    pass


def _variables(**more):
    # Without cached bytecode every worker compiles its imports again.
    dropped = ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH")
    kept = {key: value for key, value in os.environ.items() if key not in dropped}
    fixed = {"OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled", "VECENV_CACHE": str(CACHE)}
    return {**kept, **fixed, "VECENV_BENCH_PYTHON": sys.executable, **more}


def _once(name, recipe, command):
    """Run a step of the installation, unless it has been run with this recipe."""
    stamp, digest = VENV / f"{name}.recipe", hashlib.sha256(recipe.encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"installing {name} in {VENV}", file=sys.stderr)
    if name == "peers":
        subprocess.run([sys.executable, "-m", "venv", "--clear", VENV], check=True)
    path = f"{VENV / 'bin'}{os.pathsep}{os.environ['PATH']}"
    variables = _variables(PATH=path, VIRTUAL_ENV=str(VENV))
    subprocess.run(command, cwd=HERE / "peers", env=variables, check=True)
    stamp.write_text(digest)


def install(rows):
    """Whatever these rows need. vecenv itself is not installed: the trials import this tree."""
    bash = ["bash", "-euo", "pipefail"]
    if set(rows) - {"mappo"}:
        files = sorted(path for path in (HERE / "peers").iterdir() if path.is_file())
        _once("peers", sys.version + "".join(map(Path.read_text, files)), [*bash, "install.sh"])
        needs = [need for need in importlib.metadata.requires("vecenv") if "extra ==" not in need]
        _once("vecenv", str(needs), ["pip", "install", "-q", "-c", "constraints.txt", *needs])
    if "football" in rows:
        script = ROOT / "tests/suites/football/install.sh"
        _once("football", script.read_text(), [*bash, script])
    if "mappo" in rows:
        command = [ROOT / "tests/suites/run", "xuance", "--", "--version"]
        variables = _variables(PYTHON=sys.executable)
        subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)


def import_pufferlib():
    """Into this process, from the peers' environment unless this Python finds it by itself.

    That environment goes last on the path, so its torch, which is built for CPUs, stays unused.
    """
    if importlib.util.find_spec("pufferlib") is None:
        if not PUFFERLIB.exists():
            install(["feeding"])
        sys.path += map(str, [PUFFERLIB, *VENV.glob("lib/*/site-packages")])
    here = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # importing it leaves a link in the current folder
        try:
            importlib.import_module("pufferlib.vector")
        finally:
            os.chdir(here)


def _isolated(command):
    """xuance imports wandb, which reaches outward by default, so it sees nothing but loopback."""
    as_root = [] if os.getuid() == 0 else ["--map-root-user"]
    script = 'ip link set lo up && exec "$@"'
    return ["unshare", "--net", *as_root, "bash", "-c", script, "isolated", *command]


def run_mappo(*arguments):
    """The output of xuance_mappo.py, and the versions in its environment."""
    venv = CACHE / "venvs/xuance"
    command = _isolated([venv / "bin/python", HERE / "xuance_mappo.py", *arguments])
    done = subprocess.run(command, env=_variables(), capture_output=True, text=True)
    if done.returncode:
        raise TrialError(done.stderr[-3000:])
    folders = list(map(str, venv.glob("lib/*/site-packages")))
    found = {each.name: each.version for each in importlib.metadata.distributions(path=folders)}
    names = [name for name in ("xuance", "torch", *_SHARED) if name in found]
    return json.loads(done.stdout), {name: found[name] for name in names}


class Hosts(contextlib.ExitStack):
    """A `trial.py` for each runner, started when first needed."""

    def __init__(self):
        super().__init__()
        self._hosts = {}
        # Importing PufferLib leaves a link in the current folder.
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def trial(self, driver, workload, seconds, settings, seed):
        module, _, function = driver.partition(".")
        request = {"workload": workload, "driver": function, "seconds": seconds}
        return self._ask(module, {**request, "settings": settings, "seed": seed})

    def versions(self, driver, workload):
        module = driver.partition(".")[0]
        games = ["gfootball"] if workload == "football" else []
        return self._ask(module, {"versions": [_PACKAGES.get(module, module), *_SHARED, *games]})

    def _start(self, module):
        own = VENV / "own" / _PACKAGES.get(module, module)
        command = [VENV / "bin/python", HERE / "trial.py", module]
        host = subprocess.Popen(
            _isolated(command) if module == "xuance" else command,
            cwd=self._folder,
            env=_variables(PYTHONPATH=f"{own}{os.pathsep}{ROOT}"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.enter_context((self._folder / f"{module}.log").open("w")),
            text=True,
        )
        return self.enter_context(host)

    def _ask(self, module, request):
        if module not in self._hosts:
            self._hosts[module] = self._start(module)
        host = self._hosts[module]
        with contextlib.suppress(BrokenPipeError):
            os.write(host.stdin.fileno(), f"{json.dumps(request)}\n".encode())
        reply = json.loads(host.stdout.readline() or '{"error": "its process ended"}')
        if "error" in reply:
            log = (self._folder / f"{module}.log").read_text(errors="replace")[-1500:]
            raise TrialError(f"{module}, {request}:\n{reply['error']}\n{log}")
        return reply
