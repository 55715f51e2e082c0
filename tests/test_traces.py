"""Traces: which are written, and what `vecenv.replay` makes of them."""

import base64
import functools
import json
import random
import shlex
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from journal_games import MODES, GlobalLuck, OwnMap, Trap, Unrepeatable, Walk, play, run, shown

import vecenv
from vecenv.faults import Inject
from vecenv.spec.seeding import episode_seed
from vecenv.store import trace_folder
from vecenv.transforms import FrameStack

DATA = Path(__file__).parent / "data"


def error_of(game, folder, num_envs=2, **settings):
    with pytest.raises((vecenv.GameError, vecenv.RestartLimitError)) as caught:
        run(game, num_envs, journal=folder, **{"workers": 0, **settings})
    return caught.value


def command_in(error):
    return shlex.split(str(error).splitlines()[-1].removeprefix("To replay it, run: "))


def rewritten(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))
    return path


@pytest.fixture
def battle(tmp_path):
    """The path of an episode, and what its env showed."""
    with vecenv.make("mock:battle", 2, workers=0, journal=True, seed=0) as envs:
        views = [shown(envs.reset())]
        views += [entry[1][:5] for entry in play(envs, envs.observe(), 5)[0]]
        envs.save_trace(tmp_path / "battle.json", 1)
    return tmp_path / "battle.json", [[field[1:] for field in view] for view in views]


@pytest.mark.parametrize("hosts", [{"workers": 0}, {"workers": 2}, {"standby": 1, "workers": 1}])
@pytest.mark.parametrize("autoreset", MODES)
def test_an_error_comes_again_from_its_trace(autoreset, hosts, tmp_path):
    folder = tmp_path / "my traces"
    error = error_of(Trap, folder, game_kwargs={"step": 9}, steps=200, autoreset=autoreset, **hosts)
    assert list(folder.iterdir()) == [Path(error.trace)]
    assert command_in(error) == ["vecenv", "replay", error.trace, "--trust"]
    batches = []
    with pytest.raises(vecenv.GameError) as again:
        batches.extend(vecenv.replay(error.trace, trust=True))
    assert str(again.value).splitlines()[0] == str(error).splitlines()[0]
    assert len(batches) == 9 and type(again.value.__cause__) is ZeroDivisionError


def test_a_reset_that_raises_has_the_trace_of_the_episode_that_it_was_to_begin(tmp_path):
    error = error_of(Trap, tmp_path, 1, seed=[7], game_kwargs={"bad_seed": episode_seed(7, 2)})
    assert "env0-episode2-" in error.trace
    with pytest.raises(vecenv.GameError, match="raised in reset: ZeroDivisionError"):
        next(vecenv.replay(error.trace, Trap))


def test_every_episode_that_a_fault_cuts_has_a_trace(tmp_path, caplog):
    settings = {"workers": 1, "game_kwargs": {"kills": True}, "start_method": "fork"}
    with vecenv.make(Trap, 2, journal=tmp_path, **settings) as envs:
        play(envs, envs.reset(), 3)
    bystander, culprit = envs.stats.faults
    assert "bystander" in bystander.trace and "bystander" not in culprit.trace
    assert f"vecenv replay {culprit.trace}" in caplog.text
    assert len(list(vecenv.replay(culprit.trace, lambda kills: Walk()))) == 4


@pytest.mark.parametrize("kind", ["raise", "lose"])
def test_an_injected_failure_comes_again(kind, tmp_path):
    transforms = [Inject(kind, episode=2, step=3, once=True), FrameStack(2)]
    error = error_of("mock:battle", tmp_path, transforms=transforms, max_restarts=0, steps=200)
    assert command_in(error) == ["vecenv", "replay", error.trace]
    with pytest.raises(vecenv.GameError, match="inject"):
        list(vecenv.replay(error.trace))


@pytest.mark.parametrize("game", [Walk, OwnMap, GlobalLuck, "mpe:simple_spread"])
def test_a_chosen_episode_plays_again_to_its_end(game, tmp_path):
    settings = {"workers": 2, "start_method": "fork", "max_episode_steps": 8}
    with vecenv.make(game, 2, journal=True, **settings) as envs:
        envs.set_attr(*("max_cycles", 7) if isinstance(game, str) else ("bonus", 4.0))
        play(envs, envs.reset(options={"start": 2}), 40)
        chosen = [each for each in envs.stats.episodes if each.env == 1][2]
        envs.save_trace(tmp_path / "best.json", chosen)
    luck = random.getstate()
    *_, last = batches = list(vecenv.replay(tmp_path / "best.json", game))
    (episode,) = last.episodes
    assert (episode.returns, episode.index, episode.seed) == (chosen.returns, 2, chosen.seed)
    assert len(batches) == chosen.length + 1 and random.getstate() == luck


def test_saving_needs_a_journal_that_has_the_episode(tmp_path):
    with vecenv.make(Walk, workers=0) as plain, vecenv.make(Walk, workers=0, journal=True) as envs:
        play(plain, plain.reset(), 9)
        for runner, episode, text in [
            (plain, 0, "pass journal=True"),
            (envs, 0, "does not have that episode"),
            (envs, plain.stats.episodes[0], "does not have that episode"),
            (envs, 5, "env_ids must be"),
        ]:
            with pytest.raises(vecenv.ConfigError, match=text):
                runner.save_trace(tmp_path / "episode.json", episode)
    assert not list(tmp_path.iterdir())


def test_a_game_that_does_not_repeat_is_found_out(tmp_path):
    with vecenv.make(Unrepeatable, workers=0, journal=True) as envs:
        play(envs, envs.reset(), 3)
        envs.save_trace(tmp_path / "episode.json", 0)
    with pytest.raises(vecenv.GameError, match=r"does not repeat.* at step 1"):
        list(vecenv.replay(tmp_path / "episode.json", Unrepeatable))


def test_a_factory_without_a_name_needs_a_stand_in(tmp_path):
    error = error_of(lambda: Trap(), tmp_path)
    assert command_in(error)[3:] == ["--game", "python:MODULE.FACTORY"]
    with pytest.raises(vecenv.ConfigError, match="factory that has no name; pass game="):
        vecenv.replay(error.trace)
    with pytest.raises(vecenv.ConfigError, match="is of a game with the agents"):
        next(vecenv.replay(error.trace, "mock:battle"))
    named = error_of(functools.partial(Trap, step=2), tmp_path)
    with pytest.raises(vecenv.GameError, match="trapped"):
        list(vecenv.replay(named.trace, trust=True))


@pytest.mark.parametrize(
    "changes",
    [
        {"game": "python:this.s"},
        {"game": "gym:this:Env-v0"},
        {"game": "vmas:scenario.py"},
        {"game": "footsies:", "game_kwargs": {"binary": "sh"}},
        {"game_kwargs": {"nested": {"anything": ["text"]}}},
    ],
)
def test_a_file_imports_and_runs_nothing_unasked(battle, changes):
    with pytest.raises(vecenv.ConfigError, match=r"not played unasked.*--trust"):
        vecenv.replay(rewritten(battle[0], **changes))
    assert "this" not in sys.modules


def test_a_call_in_a_trace_needs_trust(tmp_path):
    with vecenv.make(Walk, workers=0, journal=True) as envs:
        envs.reset()
        envs.call("push", by=2)
        batch = play(envs, envs.observe(), 2)[1]
        envs.save_trace(path := tmp_path / "episode.json", 0)
    with pytest.raises(vecenv.ConfigError, match="call the game's method 'push'"):
        vecenv.replay(path, Walk)
    assert shown(list(vecenv.replay(path, trust=True))[-1]) == shown(batch)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_trace_that_an_editor_has_saved_plays_the_same(battle, encoding):
    path, views = battle
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert list(map(shown, vecenv.replay(path))) == views


def test_a_damaged_or_oversized_file_is_refused_with_the_cause(battle):
    path = battle[0]
    text, episode = path.read_text(), json.loads(path.read_text())["episode"]
    flipped = ("B" if episode["actions"][0] == "A" else "A") + episode["actions"][1:]
    for content, cause in [
        ("", "not whole JSON"),
        (text[:-40], "not whole JSON"),
        ("[" * 100_000, "not whole JSON"),
        ("[1]", "is not a vecenv trace"),
        (text + " " * 2**25, "too large: a trace has 32 MiB at most"),
        (text.replace('"version": 2', '"version": 3'), "version 3.*upgrade vecenv"),
        (text.replace(episode["actions"], flipped), "damaged: .*checksum"),
        (text.replace('"seed"', '"sead"'), "damaged: at episode, .*missing .*`seed`"),
        (text.replace('"transforms": []', '"transforms": [3]'), "damaged"),
    ]:
        path.write_text(content)
        with pytest.raises(vecenv.ConfigError, match=cause):
            vecenv.replay(path)
    with pytest.raises(vecenv.ConfigError, match=r"cannot read the trace .*No such file"):
        vecenv.replay(path.with_name("missing.json"))


def with_actions(episode, change):
    """Other actions under a checksum that fits them."""
    actions, digests = (base64.b64decode(episode[key]) for key in ("actions", "digests"))
    actions = change(actions)
    return {
        "actions": base64.b64encode(actions).decode(),
        "checksum": zlib.crc32(actions + digests),
    }


def request(**changes):
    return {"after": 1, "verb": "call", "name": "push", "args": [1], "kwargs": {}, **changes}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"options": [1]}, "at episode.options, "),
        ({"attributes": {"push()": 1}}, "at episode.attributes, "),
        ({"requests": [request(name=3)]}, r"at episode.requests\[0\].name, "),
        ({"requests": [request(after=2), request()]}, "out of order"),
        ({"requests": [request(after=6)]}, "out of order"),
        ({"requests": [request(verb="get")]}, r"at episode.requests\[0\].verb, .*'get'"),
        ({"requests": [request(verb="set", args=[])]}, "must be a call, or set one value"),
        (lambda actions: actions[1:], "bytes of actions for 5 steps"),
        (lambda actions: actions[5:], "bytes of actions for a step, not"),
    ],
)
def test_a_damaged_episode_is_refused_before_it_plays(battle, change, cause):
    episode = json.loads(battle[0].read_text())["episode"]
    episode |= with_actions(episode, change) if callable(change) else change
    with pytest.raises(vecenv.ConfigError, match=f"is damaged: .*{cause}"):
        next(vecenv.replay(rewritten(battle[0], episode=episode), trust=True))


@pytest.mark.parametrize(
    ("change", "shown_first", "cause"),
    [
        ({"attributes": {"__class__": 1}}, 0, "raised in call: TypeError"),
        ({"requests": [request(after=2)]}, 3, "AttributeError.*push"),
        (lambda actions: bytes(len(actions)), 1, "raised in step: .*cannot take action 0"),
        (lambda actions: b"\x7f" * len(actions), 1, "at step 1, .*agent"),
    ],
)
def test_a_replay_stops_at_what_the_game_refuses(battle, change, shown_first, cause):
    (path, views), batches = battle, []
    episode = json.loads(path.read_text())["episode"]
    episode |= with_actions(episode, change) if callable(change) else change
    with pytest.raises(vecenv.GameError, match=cause):
        batches.extend(vecenv.replay(rewritten(path, episode=episode), trust=True))
    assert list(map(shown, batches)) == views[:shown_first]


def test_a_replay_warns_of_what_its_trace_could_not_hold(tmp_path, caplog):
    with vecenv.make(Walk, workers=0, journal=True) as envs:
        envs.set_attr("title", object())
        batch = envs.reset()
        envs.save_trace(path := tmp_path / "episode.json", 0)
    assert list(map(shown, vecenv.replay(path, trust=True))) == [shown(batch)]
    assert "could not hold the attribute 'title'" in caplog.messages[-1]


def test_a_trace_that_goes_on_after_its_episodes_end_is_stopped_there(tmp_path):
    with vecenv.make(Walk, workers=0, journal=True, max_episode_steps=1) as envs:
        envs.reset()
        envs.save_trace(path := tmp_path / "episode.json", envs.step([[0, 0]]).episodes[0])
    episode = json.loads(path.read_text())["episode"]
    episode |= {"steps": 2, **with_actions(episode, lambda actions: 2 * actions)}
    with pytest.raises(vecenv.GameError, match="its episode is over after step 1"):
        list(vecenv.replay(rewritten(path, episode=episode), Walk))


@pytest.mark.parametrize(("game", "spoilt"), [(Walk, 1), ("mpe:simple_spread", 0)])
def test_an_episode_that_a_failed_call_has_reached_is_not_saved(game, spoilt, tmp_path):
    with vecenv.make(game, 2, workers=0, journal=True) as envs:
        envs.reset()
        with pytest.raises(vecenv.GameError):
            envs.call("push", "far", env_ids=1)
        with pytest.raises(vecenv.ConfigError, match="cannot be saved: 'push' has failed"):
            envs.save_trace(tmp_path / "episode.json", spoilt)
    assert not list(tmp_path.iterdir())


def test_the_folder_keeps_the_newest_culprits_and_the_users_files(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_folder, "MOST_FILES", 4)
    (tmp_path / "notes.json").touch()
    settings = {"workers": 1, "game_kwargs": {"kills": True}, "start_method": "fork"}
    with vecenv.make(Trap, 6, journal=tmp_path, **settings) as envs:
        play(envs, envs.reset(), 6)
    culprits = {Path(fault.trace) for fault in envs.stats.faults if fault.env == 1}
    kept = set(tmp_path.iterdir())
    assert len(culprits) == 2 and len(kept) == 5 and kept > {*culprits, tmp_path / "notes.json"}


def test_a_trace_that_cannot_be_written_does_not_hide_the_error(tmp_path, caplog):
    def block(envs, step):
        if not step:
            (tmp_path / "traces").rmdir()
            (tmp_path / "traces").touch()

    error = error_of(Trap, tmp_path / "traces", before_step=block)
    assert error.trace is None and "trapped" in str(error)
    assert "there is no trace: cannot write" in caplog.text


def test_a_trace_of_version_1_plays():
    batches = []
    with pytest.raises(vecenv.GameError, match=r"trapped at -0\.500082"):
        batches.extend(vecenv.replay(DATA / "trace_v1.json", Trap))
    assert len(batches) == 3


def test_a_trace_of_version_2_plays():
    batches = list(vecenv.replay(DATA / "trace_v2.json", Walk, trust=True))
    assert [batch.obs[0, 0, 2] for batch in batches] == [2.0] * 3


def test_the_chosen_episode_is_saved_though_a_later_one_had_its_seed(tmp_path):
    with vecenv.make(Walk, 1, workers=0, journal=True) as envs:
        for action in (0, 2):
            envs.reset(seed=1)
            while not envs.step([[action, 0]]).done[0]:
                pass
        first, second = envs.stats.episodes
        envs.save_trace(tmp_path / "first.json", first)
    played = list(vecenv.replay(tmp_path / "first.json", Walk))[-1].episodes
    assert list(played) == [first] != [second]


@pytest.mark.parametrize("way", ["options", "attribute"])
def test_large_options_and_attributes_count_towards_the_journals_memory(way, tmp_path):
    with vecenv.make(Walk, 1, workers=0, journal=True, autoreset="disabled") as envs:
        for _ in range(6):
            level = np.ones(4 << 20, np.uint8)
            if way == "attribute":
                envs.set_attr("bonuses", level)
            envs.reset(options={"level": level} if way == "options" else None)
            while not envs.step([[0, 0]]).done[0]:
                pass
        envs.save_trace(tmp_path / "last.json", envs.stats.episodes[-1])
        with pytest.raises(vecenv.ConfigError, match="does not have that episode"):
            envs.save_trace(tmp_path / "first.json", envs.stats.episodes[0])


def test_a_call_that_fails_after_the_end_leaves_the_episode_whole(tmp_path):
    with vecenv.make(Walk, 1, workers=0, journal=True, autoreset="disabled") as envs:
        envs.reset()
        while not (batch := envs.step([[0, 0]])).done[0]:
            pass
        with pytest.raises(vecenv.GameError):
            envs.call("push", "far")
        envs.save_trace(tmp_path / "whole.json", batch.episodes[0])
    assert list(vecenv.replay(tmp_path / "whole.json", Walk))[-1].episodes == batch.episodes
