import pytest
from bench_calls import JOB, VERSION_2, result

from vecenv.bench import saved, tables
from vecenv.bench.advice import largest_tried, passed_over, recommendations
from vecenv.bench.settings import Setting

pytestmark = pytest.mark.slow


def test_the_simplest_of_the_nearly_fastest_is_recommended():
    small, large = result(8, 2, "lock-step", 97), result(64, 2, "lock-step", 100)
    assert recommendations([large, small, result(8, 2, "first-ready", 101)]) == [small]
    assert recommendations([result(2, 2, "lock-step", 101, standby=1), small]) == [small]
    quick = result(8, 4, "first-ready", 200)
    assert recommendations([large, small, quick]) == [small, quick]
    assert passed_over([large, small]) is None


@pytest.mark.parametrize(("mode", "standby"), [("lock-step", 1), ("first-ready", 0)])
def test_a_gain_must_be_beyond_the_noise_of_both(mode, standby):
    plain = result(8, 2, "lock-step", 100, noise=20)
    clear, unclear = (result(8, 8, mode, 150, noise, standby) for noise in (29, 31))
    assert recommendations([plain, clear])[-1] == clear and passed_over([plain, clear]) is None
    assert recommendations([plain, unclear]) == [plain] and passed_over([plain, unclear]) == unclear


@pytest.mark.parametrize(
    ("chosen", "measured", "skipped", "sizes"),
    [
        ((16, 4, 0), [(4, 4, 0), (16, 2, 0), (16, 16, 1)], [], ["envs", "workers"]),
        ((16, 2, 0), [(16, 4, 0), (64, 2, 0)], [], []),
        ((4, 4, 0), [(4, 2, 0)], [], []),
        ((4, 0, 0), [], [(16, 0, 0), (4, 2, 0)], ["envs"]),
        ((4, 4, 1), [(4, 2, 0), (64, 2, 0)], [(16, 16, 1)], ["envs", "standby"]),
        ((4, 4, 1), [(4, 4, 2)], [], []),
    ],
)
def test_it_is_noticed_where_more_was_not_tried(chosen, measured, skipped, sizes):
    def settings(rows):
        return [Setting(envs, workers, "lock-step", standby) for envs, workers, standby in rows]

    tried = settings([chosen, *measured])
    assert largest_tried(tried[0], tried, settings(skipped)) == sizes


def test_the_text_tells_of_the_largest_setting_and_of_the_noise():
    results = saved.read(VERSION_2, JOB)["results"]
    text = tables.as_text(saved.build(JOB, results, []))
    assert "standby=1 is the largest that was tried" in text and "noise" not in text
    results[-1]["env_steps_per_s"]["high"] = 9
    text = tables.as_text(saved.build(JOB, results, []))
    assert "within the noise" in text and text.endswith("workers=0)")
