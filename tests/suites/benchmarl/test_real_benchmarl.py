"""BenchMARL's own experiments, on our task."""

import functools
import shlex
import subprocess
import sys

import games
import pytest
import torch
from benchmarl.algorithms import IppoConfig, MappoConfig, MasacConfig, QmixConfig
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.models import GruConfig, MlpConfig
from doc_examples import blocks, run_page
from learning_task import LEARNED, NOT_LEARNED, Cues, ShiftedCues
from spread_scores import PAIR, assert_spread_is_learned
from torchrl.record.loggers import CSVLogger

import vecenv
from vecenv.adapters.benchmarl import task
from vecenv.faults import Inject

pytestmark = pytest.mark.timeout(600)  # training, on a machine that may be busy
torch.set_num_threads(1)
SHORT = {
    "loggers": ["csv"],
    "render": False,
    "max_n_iters": 1,
    "max_n_frames": None,
    "evaluation_episodes": 2,
    "on_policy_collected_frames_per_batch": 120,
    "on_policy_n_envs_per_worker": 4,
    "on_policy_n_minibatch_iters": 2,
    "on_policy_minibatch_size": 120,
    "off_policy_collected_frames_per_batch": 120,
    "off_policy_n_envs_per_worker": 4,
    "off_policy_n_optimizer_steps": 4,
    "off_policy_memory_size": 1000,
}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(game, algorithm=MappoConfig, settings=None, model=None, **changes):
    config = ExperimentConfig.get_from_yaml()
    vars(config).update(SHORT, **changes)
    model = model or MlpConfig([32], torch.nn.Linear, torch.nn.Tanh)
    chosen = task(game, **{"workers": 0, **(settings or {})})
    return Experiment(chosen, algorithm.get_from_yaml(), model, 0, config)


def weights(experiment):
    return torch.cat([each.detach().flatten() for each in experiment.policy.parameters()])


def run(experiment):
    """Gives the statistics of training."""
    before, runner = weights(experiment), experiment.collector.env.runner
    experiment.run()
    assert runner.closed and experiment.test_env.runner.closed
    assert weights(experiment).isfinite().all() and not torch.equal(before, weights(experiment))
    return runner.stats


def logged(experiment, name):
    (path,) = experiment.folder_name.rglob(f"{name}.csv")
    return [float(line.split(",")[1]) for line in path.read_text().split()]


def test_mappos_score_rises_on_simple_spread():
    experiment = build(
        "mpe:simple_spread",
        settings={"game_kwargs": PAIR},
        on_policy_collected_frames_per_batch=2500,
        on_policy_n_envs_per_worker=100,
        on_policy_n_minibatch_iters=4,
        on_policy_minibatch_size=625,
        max_n_iters=24,
        lr=0.005,
        gamma=0.9,
        evaluation=False,
    )
    stats = run(experiment)
    scores = logged(experiment, "collection_reward_episode_reward_mean")
    assert scores[-1] == pytest.approx(stats.recent()["mean_return"], rel=1e-4)
    assert_spread_is_learned(scores)


@pytest.mark.parametrize("game", [Cues, ShiftedCues])
def test_mappo_learns_through_a_crash_but_not_from_wrong_data(game):
    crash = Inject("crash", episode=10, step=2, env_ids=0, once=True)
    experiment = build(
        game,
        settings={"workers": 2, "transforms": [crash]},
        on_policy_collected_frames_per_batch=256,
        on_policy_n_envs_per_worker=16,
        on_policy_n_minibatch_iters=4,
        on_policy_minibatch_size=256,
        max_n_iters=15,
        lr=0.02,
        gamma=0.3,
        evaluation=False,
    )
    stats = run(experiment)
    assert stats.summary()["faults"] == sum(logged(experiment, "collection_faults")) == 8
    earned, won = stats.recent()["mean_return"], logged(experiment, "collection_win_rate")[-1]
    assert (
        (earned > LEARNED and won > 0.5) if game is Cues else (earned < NOT_LEARNED and won < 0.5)
    )


@pytest.mark.parametrize(
    ("game", "algorithm", "settings"),
    [
        ("mock:battle", QmixConfig, {}),
        ("mock:battle", MappoConfig, {"autoreset": "disabled"}),
        ("mpe:simple_adversary", IppoConfig, {}),
        ("mpe:simple_spread", MasacConfig, {"game_kwargs": {"continuous_actions": True}}),
        ("gym:FrozenLake-v1", IppoConfig, {}),
        (games.Roster, QmixConfig, {"max_episode_steps": 9}),
    ],
)
def test_other_algorithms_and_games_keep_to_the_masks_and_are_evaluated(game, algorithm, settings):
    experiment = build(game, algorithm, settings, off_policy_init_random_frames=120)
    assert run(experiment).summary()["steps"] == 120  # a masked action would have raised
    assert logged(experiment, "eval_reward_episode_len_mean")[0] > 1


def test_a_recurrent_model_trains():
    assert run(build("mock:battle", model=GruConfig.get_from_yaml())).summary()["steps"] == 120


def test_an_experiment_goes_on_from_its_checkpoint():
    first = build("mock:battle", checkpoint_at_end=True)
    run(first)
    (path,) = first.folder_name.rglob("checkpoint_120.pt")
    second = Experiment.reload_from_file(str(path), {"max_n_iters": 2})
    assert torch.equal(weights(first), weights(second))
    assert run(second).summary()["steps"] == 120 and second.total_frames == 240


def test_evaluation_is_filmed_if_the_game_draws(monkeypatch):
    films = []  # to write them would need torchvision
    monkeypatch.setattr(CSVLogger, "log_video", lambda _, name, film, step: films.append(film))
    run(build("mock:battle", render=True))
    assert films[0].shape[2] == 3 and not torch.equal(films[0][0, 0], films[0][0, -1])
    with pytest.warns(UserWarning, match="draws nothing"):
        run(build(Cues, render=True))


@pytest.mark.parametrize(
    ("game", "changes", "message"),
    [
        (["mock:battle"], {}, "one name or one factory"),
        ("mock:battle", {"settings": {"seed": 1}}, r"decides \['seed'\]"),
        ("mock:battle", {"settings": {"game_kwargs": [{}, {}]}}, "one dict"),
        (lambda: Cues(), {}, "pickle"),
        (functools.partial(games.Counter, 3), {}, "max_episode_steps"),
        (games.Mirror, {}, "Discrete"),
        ("mock:battle", {"sampling_device": "meta"}, "sampling_device"),
    ],
)
def test_bad_input(game, changes, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        build(game, **changes)


def test_the_docs_experiment_runs():
    assert run_page("trainers/benchmarl.md", 1)["experiment"].total_frames == 2000


def test_the_docs_command_runs(tmp_path):
    page = "trainers/benchmarl.md"
    (tmp_path / "train.py").write_text(blocks(page, heavy=True)[1])
    (command,) = blocks(page, "sh")
    short = [f"experiment.{key}={value}" for key, value in SHORT.items() if value is not None]
    words = shlex.split(command.replace("\\\n", ""))[1:]
    done = subprocess.run([sys.executable, *words, *short], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (path,) = tmp_path.rglob("eval_reward_episode_len_mean.csv")
    assert "mock_battle" in str(path) and list(tmp_path.rglob("collection_info_dead_allies.csv"))
