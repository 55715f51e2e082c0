"""A run of a real PettingZoo game whose workers are killed is the run that was left alone."""

from journal_games import kill_worker, run


def test_a_killed_worker_changes_nothing_in_simple_spread():
    def kill(envs, step):
        if step in (7, 24, 25, 40):  # in the first episode, around its end, and in the second
            kill_worker(envs)

    game = "pettingzoo:simple_spread"
    seen, summary, _ = run(game, 2, 52, workers=0, on_fault="resume")
    assert run(game, 2, 52, kill, workers=1, on_fault="resume") == (seen, summary, 8)
    assert summary["episodes"] == 4
