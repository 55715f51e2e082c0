"""Games' log records. The conformance suite has the ordinary case, for every back end."""

import logging
import os
import signal
import subprocess
import sys
import threading

import pytest
from fault_games import Clock, step
from making import make

SCRIPT = """
import logging, gymnasium, vecenv

def build():
    logging.basicConfig(format="%(message)s")
    logging.warning("built")
    return gymnasium.make("CartPole-v1")

{set_up}
vecenv.make(build, workers=1, start_method="{method}").close()
"""


def heard(caplog):
    return [record for record in caplog.records if record.name == "game"]


def test_the_last_words_before_a_crash_arrive(caplog):
    class Doomed(Clock):
        def step(self, actions):
            logging.getLogger("game").error("going down")
            os.kill(os.getpid(), signal.SIGKILL)

    with make(Doomed, 1) as envs:
        envs.reset()
        assert step(envs).faulted.all()
    assert [record.message for record in heard(caplog)] == ["going down"]


def test_a_traceback_a_lock_and_another_threads_record_arrive(caplog):
    def log():
        try:
            raise KeyError("no door")
        except KeyError:
            logging.getLogger("game").exception("%s", "failed", extra={"lock": threading.Lock()})
        thread = threading.Thread(target=logging.getLogger("game").warning, args=["aside"])
        thread.start()
        thread.join()

    with make(Clock, 2) as envs:
        envs.call("run", log, env_ids=1)
    failed, aside = heard(caplog)
    assert (failed.message, failed.vecenv_env_id, aside.message) == ("failed", 1, "aside")
    assert "KeyError: 'no door'" in failed.exc_text and "lock" in failed.lock


def test_more_records_than_a_pipe_holds_all_arrive_in_order(caplog, mode):
    def log():
        for number in range(300):
            logging.getLogger("game").warning("%d %s", number, "x" * 2000)

    with make(Clock, 1) as envs:
        envs.call("run", log)
    assert [int(record.message.split()[0]) for record in heard(caplog)] == list(range(300))


@pytest.mark.parametrize(
    ("method", "set_up"), [("spawn", ""), ("fork", "logging.basicConfig(format='%(message)s')")]
)
def test_a_record_that_the_game_prints_itself_is_not_printed_twice(method, set_up):
    script = SCRIPT.format(method=method, set_up=set_up)
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stderr.splitlines() == ["built"]


def test_the_trainers_format_holds_for_a_game_that_logs_to_the_root():
    script = SCRIPT.replace('logging.basicConfig(format="%(message)s")', "").format(
        method="fork", set_up="logging.basicConfig(format='%(vecenv_env_id)s %(message)s')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stderr.splitlines() == ["0 built"]


def test_a_forked_worker_writes_what_a_game_logs_in_close_to_the_trainers_file(tmp_path):
    class Saver(Clock):
        def close(self):
            logging.getLogger("game").error("could not save")

    logging.getLogger("game").addHandler(handler := logging.FileHandler(tmp_path / "log"))
    try:
        make(Saver, 1).close()
    finally:
        logging.getLogger("game").removeHandler(handler)
        handler.close()
    assert (tmp_path / "log").read_text() == "could not save\n"
