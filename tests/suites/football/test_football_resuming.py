"""The real engine repeats: a run whose workers are killed is the run that was left alone."""

import pytest
from journal_games import kill_worker, run

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize(
    ("scenario", "steps", "kills"),
    [("academy_3_vs_1_with_keeper", 200, (20, 90, 170)), ("11_vs_11_easy_stochastic", 60, (40,))],
)
def test_a_killed_worker_changes_nothing(scenario, steps, kills):
    def kill(envs, step):
        if step in kills:
            kill_worker(envs)

    game = f"football:{scenario}"
    settings = {"workers": 1, "on_fault": "resume", "start_method": "spawn"}
    seen, summary, _ = run(game, 2, steps, **settings)
    assert run(game, 2, steps, kill, **settings) == (seen, summary, 2 * len(kills))
    assert summary["episodes"] >= len(kills) - 1
