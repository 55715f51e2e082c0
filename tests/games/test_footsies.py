import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import vecenv
from vecenv import ConfigError, GameError, GameFault, MissingPackageError
from vecenv.games import footsies
from vecenv.games.common.options import parse_options
from vecenv.games.footsies.encoder import Encoder
from vecenv.games.footsies.moves import Move
from vecenv.games.footsies.options import FootsiesOptions
from vecenv.games.footsies.wire import SCHEMA
from vecenv.servers.footsies.fight import Fight
from vecenv.servers.footsies.server import Service, serve

NONE, BACK, FORWARD, ATTACK, _, _, CHARGE = range(7)


class Recording(Service):
    """Keeps, for each round, what the server was sent and what it answered."""

    def __init__(self):
        super().__init__()
        self.rounds = []

    def reset_game(self, request, context):
        self.rounds.append([])
        return super().reset_game(request, context)

    def step_n_frames(self, request, context):
        state = super().step_n_frames(request, context)
        self.rounds[-1].append(((request.p1_action, request.p2_action, request.nFrames), state))
        return state


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def listen(stack, service):
    server, port = serve(service)
    stack.callback(server.stop, None)
    return f"127.0.0.1:{port}"


def test_a_standby_attaches_to_a_server_of_its_own(stack):
    settings = {"standby": 1, "game_kwargs": {"attach": listen(stack, Service())}}
    with pytest.raises(vecenv.GameError, match=r"no address left for env 0.*each standby"):
        vecenv.make("footsies:", **settings)


def attached(stack, *services, workers=0, **options):
    options["attach"] = [listen(stack, service) for service in services]
    envs = vecenv.make("footsies:", len(services), workers=workers, seed=0, game_kwargs=options)
    stack.enter_context(envs).reset()
    return envs


def games(envs):
    found = [process for process in envs.processes() if process.kind == "game"]
    return sorted(found, key=lambda process: process.env_ids)


def play(fight, p1, p2, frames):
    for _ in range(frames):
        if not fight.over:
            fight.advance(p1, p2)
    state = fight.describe()
    return state["player1"], state["player2"]


def face_to_face():
    fight = Fight()
    play(fight, 2, 1, 60)
    return fight


def test_an_attack_costs_a_guard_point_and_only_a_special_kills():
    fight = face_to_face()
    _, victim = play(fight, 4, 0, 7)
    assert (victim["current_action_id"], victim["guard_health"]) == (Move.DAMAGE, 2)
    assert not victim["is_dead"]
    play(fight, 0, 0, 1)
    winner, victim = play(fight, 4, 0, 30)
    assert (winner["current_action_id"], victim["is_dead"]) == (Move.WIN, True)


def test_holding_back_guards_until_the_guard_breaks():
    fight, reactions = Fight(), []
    play(fight, 2, 2, 300)
    for _ in range(4):
        reactions.append(play(fight, 4, 2, 7)[1]["current_action_id"])
        play(fight, 2, 2, 40)
    assert reactions == [Move.GUARD_CROUCH] * 3 + [Move.GUARD_BREAK]


def test_two_taps_dash_and_two_specials_trade():
    fight = Fight()
    play(fight, 2, 2, 2)
    first, second = play(fight, 0, 0, 2)
    assert first["would_next_forward_input_dash"] and second["would_next_backward_input_dash"]
    moves = [player["current_action_id"] for player in play(fight, 2, 2, 1)]
    assert moves == [Move.DASH_FORWARD, Move.DASH_BACKWARD]
    fight = Fight()
    play(fight, 6, 5, 90)
    assert all(player["is_dead"] for player in play(fight, 0, 0, 20))


def test_actions_are_mirrored_for_the_second_player(stack):
    server = Recording()
    envs = attached(stack, server, frame_skip=2)
    for action in range(6):
        envs.step([[action, action]])
    sent = [request for request, _ in server.rounds[-1]]
    assert sent == [(0, 0, 2), (1, 2, 2), (2, 1, 2), (4, 4, 2), (5, 6, 2), (6, 5, 2)]


@pytest.mark.parametrize(("skip", "held"), [(4, 16), (7, 10)])
def test_a_charge_holds_attack_until_a_special_comes_and_a_reset_clears_it(stack, skip, held):
    server = Recording()
    envs = attached(stack, server, frame_skip=skip, observation_delay=0)
    for action in [CHARGE, BACK, CHARGE] + [NONE] * (held - 2):
        envs.step([[action, NONE]])
    assert [request[0] for request, _ in server.rounds[-1]] == [4, 5] + [4] * (held - 2) + [0]
    assert envs.get_attr("game_state")[0]["player1"]["current_action_id"] == Move.SPECIAL
    envs.step([[CHARGE, CHARGE]])
    envs.reset()
    envs.step([[NONE, NONE]])
    assert server.rounds[-1][0][0] == (0, 0, skip)


def test_only_the_opponent_is_delayed_and_never_across_episodes(stack):
    envs = attached(stack, Service(), observation_delay=8)
    for _ in range(2):
        batches = [envs.reset()] + [envs.step([[BACK, FORWARD]]) for _ in range(5)]
        for t, batch in enumerate(batches):
            obs, earlier = batch.obs[0], batches[max(0, t - 2)].obs[0]
            assert obs.shape == (2, 81)
            assert obs[1, 1] == pytest.approx((2 - 2.2 * 4 * t / 60) / 4)
            assert np.array_equal(obs[:, 41:], earlier[::-1, 1:41])
            assert np.array_equal(batch.state[0], [*obs[0, :41], *obs[1, 1:41]])


def test_a_state_outside_the_encoding_is_an_error():
    with pytest.raises(GameError, match="move 999"):
        Encoder(0).encode(SCHEMA["GameState"](player2={"current_action_id": 999}))


@pytest.mark.parametrize("guard_reward", [0.0, 0.3])
def test_statistics_match_the_servers_own_records(stack, guard_reward):
    servers = [Recording(), Recording()]
    envs = attached(stack, *servers, max_t=70, reward_guard_break=bool(guard_reward))
    batches = [envs.step(envs.sample_actions()) for _ in range(450)]
    assert not any(batch.rewards.sum(axis=1).any() for batch in batches)
    counts = {"p1_wins": 0, "p2_wins": 0, "draws": 0}
    for env, server in enumerate(servers):
        ends = [batch for batch in batches if batch.done[env]]
        for steps, end in zip(server.rounds[:-1], ends, strict=True):
            p1, p2 = steps[-1][1].player1, steps[-1][1].player2
            result = p2.is_dead - p1.is_dead
            counts[("draws", "p1_wins", "p2_wins")[result]] += 1
            (episode,) = [episode for episode in end.episodes if episode.env == env]
            bonus = guard_reward * (p1.guard_health - p2.guard_health)
            assert episode.returns[0] == pytest.approx(result + bonus, abs=1e-5)
            assert episode.length == len(steps) <= 70
            is_knock_out = p1.is_dead or p2.is_dead
            assert end.terminated[env].tolist() == [is_knock_out] * 2
            assert end.truncated[env].tolist() == [not is_knock_out] * 2
    summary = envs.stats.summary()
    assert all(counts.values())
    assert {key: summary[key] for key in counts} == counts
    assert summary["episodes"] == sum(counts.values())


def test_worker_count_does_not_change_rollouts(stack):
    def rollout(workers):
        envs = attached(stack, Service(), Service(), workers=workers, max_t=25)
        batches = [envs.step(envs.sample_actions()) for _ in range(60)]
        return [(b.obs.tobytes(), b.rewards.tolist(), b.done.tolist()) for b in batches]

    assert rollout(0) == rollout(2)


def test_a_killed_game_is_replaced_and_counts_for_nobody():
    with vecenv.make("mock:footsies", 2, workers=1, game_kwargs={"max_t": 5}) as envs:
        walk = np.full((2, 2), FORWARD)
        first = envs.reset()
        last_good = envs.step(walk)
        victim, bystander = games(envs)
        os.kill(victim.pid, signal.SIGKILL)
        batch = envs.step(walk)
        assert batch.faulted.tolist() == batch.done.tolist() == [True, False]
        assert np.array_equal(batch.final_obs[0], last_good.obs[0])
        assert np.array_equal(batch.obs[0], first.obs[0])
        pids = [process.pid for process in games(envs)]
        assert pids[0] != victim.pid and pids[1] == bystander.pid
        for _ in range(5):
            envs.step(walk)
        summary = envs.stats.summary()
        assert [summary[key] for key in ("faults", "episodes", "draws", "p1_wins")] == [1, 2, 2, 0]
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize(
    ("scene", "cause"), [(None, "empty state"), (Fight(), "back from frame 8")]
)
def test_a_round_that_is_taken_away_is_a_fault_and_no_draw(stack, scene, cause):
    server = Service()
    envs = attached(stack, server, max_t=3, reward_guard_break=True)
    for _ in range(2):
        envs.step([[NONE, NONE]])
    server._fight = scene
    batch = envs.step([[NONE, NONE]])
    assert batch.faulted[0] and not batch.rewards.any() and cause in batch.infos[0]["fault"]
    assert envs.stats.summary()["draws"] == 0


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({}, "empty state"),
        ({"player1": {"vital_health": 1}, "player2": {}}, "empty state"),
        ({"player1": {"vital_health": 1}, "player2": {"is_dead": True}}, "last round"),
        (Fight().describe() | {"frame_count": 4}, "last round"),
    ],
)
def test_a_reset_waits_for_a_new_round_and_none_is_a_fault(stack, monkeypatch, state, cause):
    server, stale = Service(), SCHEMA["GameState"](**state)
    fresh = SCHEMA["GameState"](**Fight().describe())
    replies = [fresh, stale, fresh]
    server.get_state = lambda *_: replies.pop() if replies else stale
    server.step_n_frames = lambda *_: SCHEMA["GameState"](**Fight().describe() | {"frame_count": 4})
    game = footsies.resolve("", {"attach": listen(stack, server)})()
    stack.callback(game.close)
    for _ in range(2):
        game.reset(None, None)
        assert game.game_state["player2"]["vital_health"] == 1 > game.game_state["frame_count"]
        game.step([NONE, NONE])
    monkeypatch.setattr("vecenv.games.common.deadline.Deadline.pause", lambda self: False)
    with pytest.raises(GameFault, match=cause):
        game.reset(None, None)


@pytest.mark.parametrize(("build", "flags"), [("rllib", ""), ("gym", "-batchmode --grpc ")])
def test_each_build_gets_its_flags(tmp_path, build, flags):
    binary, log = tmp_path / "footsies.x86_64", tmp_path / "flags"
    binary.write_text(
        f'#!/bin/sh\necho "$@" > {shlex.quote(str(log))}\n'
        f'exec {shlex.quote(sys.executable)} -m vecenv.servers.footsies "$@"\n'
    )
    options = {"binary": binary, "extra_args": ["-nographics"]}
    with pytest.raises(ConfigError, match="chmod"):
        footsies.resolve(build, options)
    binary.chmod(0o755)
    with vecenv.make(f"footsies:{build}", workers=0, game_kwargs=options) as envs:
        envs.reset()
        assert log.read_text() == f"{flags}--port {games(envs)[0].ports[0]} -nographics\n"


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("step_n_frames", r"did not answer StepNFrames within 1 s \(call_timeout_s\)"),
        ("reset_game", "did not answer ResetGame within"),
        ("is_ready", "(not ready|IsReady) within 1 s"),
    ],
)
def test_every_call_has_a_deadline(stack, method, message):
    service, stuck, released = Service(), threading.Event(), threading.Event()
    healthy = getattr(service, method)

    def answer(request, context):
        if stuck.is_set() and method == "is_ready":
            return SCHEMA["BoolValue"](value=False)
        if stuck.is_set():
            released.wait()
        return healthy(request, context)

    setattr(service, method, answer)
    game = footsies.resolve("", {"attach": listen(stack, service), "call_timeout_s": 1})()
    stack.callback(game.close)
    stack.callback(released.set)
    stuck.set()
    with pytest.raises(GameFault, match=message):
        game.reset(None, None)
        game.step([NONE, NONE])


def test_options_may_be_huge_or_numpys_and_a_reset_takes_none(stack):
    envs = attached(stack, Service(), call_timeout_s=1e12, reward_guard_break=np.True_)
    assert not envs.step([[NONE, NONE]]).faulted.any()
    with pytest.raises(GameError, match="game_kwargs"):
        envs.reset(options={"max_t": 5})


def test_a_path_may_begin_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    options = parse_options(FootsiesOptions, {"binary": "~/game", "log_dir": Path("~/logs")}, "")
    assert (options.binary, options.log_dir) == (f"{tmp_path}/game", f"{tmp_path}/logs")


def test_each_env_needs_an_address_of_its_own(stack):
    with pytest.raises(vecenv.VecEnvError, match="no address left for env 1"):
        vecenv.make("footsies:", 2, workers=0, game_kwargs={"attach": listen(stack, Service())})


def test_resolving_loads_no_grpc_and_playing_ignores_proxies(stack):
    script = f"""
import sys
from vecenv.games import footsies, malmo
factory = footsies.resolve("", {{"attach": "{listen(stack, Service())}"}})
footsies.resolve_mock({{}}), malmo.resolve_mock({{}})
assert "grpc" not in sys.modules
print(factory().reset(None, None).obs.shape)
"""
    mute = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    proxy = f"http://127.0.0.1:{mute.getsockname()[1]}"
    env = os.environ | {"grpc_proxy": proxy, "no_grpc_proxy": "", "no_proxy": ""}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout == "(2, 81)\n", done.stderr


def test_the_picture_follows_the_fighters(stack):
    envs = attached(stack, Service())

    def first_players_column():
        (picture,) = envs.render()
        assert (picture.shape, picture.dtype) == ((160, 320, 3), np.uint8)
        return np.flatnonzero((picture[110] == (80, 150, 240)).all(axis=1)).mean()

    start = first_players_column()
    envs.step([[FORWARD, NONE]])
    assert start < first_players_column() < 160


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        ("rlib", {}, "Did you mean 'rllib'"),
        ("", {"frameskip": 2}, "Did you mean 'frame_skip'"),
        ("", {"frame_skip": 0}, "frame_skip must be"),
        ("", {"frame_skip": 3}, "set it to 15 or 18"),
        ("", {"attach": "localhost"}, "write it as host:port"),
        ("", {"attach": ["127.0.0.1:1"] * 2}, "each once"),
        ("", {"attach": "127.0.0.1:1", "binary": "x"}, "one or the other"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(build, options, message):
    with pytest.raises(ConfigError, match=message):
        footsies.resolve(build, options)


def test_a_missing_binary_says_how_to_get_one(tmp_path):
    with pytest.raises(MissingPackageError, match=r"absent.*RLlib.*mock:footsies"):
        footsies.resolve("", {"binary": tmp_path / "absent"})


def test_max_episode_steps_raises_the_default_limit():
    with vecenv.make("mock:footsies", workers=0, max_episode_steps=1500) as envs:
        assert envs.spec.max_episode_steps == 1500
