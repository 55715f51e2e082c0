"""The malmoenv client plays two-role missions against our mock."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import malmoenv
import numpy as np
import pytest
from malmo_missions import MOVES, TURNS, agent, mission, save

import vecenv
from vecenv.games.malmo.commands import choose_commands
from vecenv.games.malmo.mission import load_mission
from vecenv.games.malmo.options import PlayOptions
from vecenv.supervisor import Command, Supervisor

FIXED_WORLD = '<FlatWorldGenerator seed="5"/>'


@pytest.fixture
def ports():
    argv = [sys.executable, "-m", "vecenv.servers.malmo", "-env", "-port"]
    with Supervisor([Command([*argv, port]) for port in ("{port0}", "{port1}")]) as supervisor:
        yield list(supervisor.ports.values())


def client(text, ports, role, **options):
    env = malmoenv.make()
    env.init(text, ports[0], "127.0.0.1", port2=ports[role], role=role, exp_uid="real", **options)
    return env


def both_roles(play):
    threads = ThreadPoolExecutor(2)
    try:
        return list(threads.map(play, (0, 1), timeout=90))
    finally:
        threads.shutdown(wait=False)


@pytest.mark.parametrize("handlers", [MOVES, TURNS], ids=["at once", "in turns"])
def test_malmoenv_and_our_client_see_the_same_episodes(ports, tmp_path, handlers):
    text = mission(agent("Ann", handlers), agent("Bob", handlers), ticks=10, generator=FIXED_WORLD)
    plans = np.random.default_rng(1).choice(4, size=(4, 200, 2), p=[0.5, 0.1, 0.2, 0.2])

    def play(role):
        env, episodes = client(text, ports, role, reshape=True), []
        for plan in plans:
            first, steps, done, tick = env.reset(), {}, False, 0
            while not done:
                obs, reward, done, info = env.step(plan[tick, role])
                # Out of turn, malmoenv's keyless first command is taken and dropped, so try again.
                if done or handlers == MOVES or env.turn_key:
                    steps[tick] = (obs, reward, json.loads(info))
                    tick += 1
            episodes.append((first, steps))
        env.close()
        return episodes

    theirs = both_roles(play)
    options = {"attach": [f"127.0.0.1:{port}" for port in ports]}
    name, endings = f"malmo:{save(tmp_path, text)}", set()
    with vecenv.make(name, autoreset="disabled", infos="all", game_kwargs=options) as envs:
        for episode, plan in enumerate(plans):
            first, batches = envs.reset(), [envs.step(plan[:1])]
            while not batches[-1].done[0]:
                batches.append(envs.step(plan[None, len(batches)]))
            for role, agent_name in enumerate(envs.agents):
                their_first, steps = theirs[role][episode]
                np.testing.assert_array_equal(first.obs[0, role], their_first[::-1])
                for tick, (obs, reward, info) in steps.items():
                    batch = batches[tick]
                    assert (batch.rewards[0, role], batch.infos[0][agent_name]) == (reward, info)
                    if obs.any():  # it shows zeros for an empty last frame
                        np.testing.assert_array_equal(batch.obs[0, role], obs[::-1])
                assert batch.terminated[0, role] or batch.truncated[0, role]
                endings.add(info["standing_on"])
    assert len(endings) > 1


@pytest.mark.parametrize("step_options", [1, 2, 3])
def test_malmoenv_can_abandon_episodes_and_use_every_other_call(ports, step_options):
    text = mission(agent("Ann"), agent("Bob", width=8, height=6, depth="true"))
    clients = [client(text, ports, role, step_options=step_options) for role in (0, 1)]
    for _ in range(2):
        both_roles(lambda role: clients[role].reset())
        steps = [env.step(2) for _ in range(2) for env in clients][-2:]
        assert [step[0].size for step in steps] == [36 * 48 * 3, 6 * 8 * 4]
        assert [step[1:3] for step in steps] == [(-0.125, False)] * 2
        assert [step[3] is not None for step in steps] == [step_options == 2] * 2
    assert clients[1].status(head=True) == clients[1].status(head=False) == "{}"
    assert clients[0].reinit()
    for env in clients:
        env.close()
    assert clients[1].exit()


@pytest.mark.parametrize("handlers", [MOVES, TURNS, "<ContinuousMovementCommands/>"])
@pytest.mark.parametrize("action_filter", [None, [], ["jump", "strafe", "turn"]])
def test_actions_are_numbered_as_in_malmoenv(tmp_path, handlers, action_filter):
    text = mission(agent("Ann", handlers))
    roles = load_mission(save(tmp_path, text)).roles
    (ours,) = choose_commands(roles, PlayOptions(action_filter=action_filter))
    assert list(ours) == client(text, [0], 0, action_filter=action_filter).action_space.actions
