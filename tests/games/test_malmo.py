import contextlib
import json
import os
import shlex
import signal
import socket
import sys
import threading

import numpy as np
import psutil
import pytest
from malmo_missions import MOVES, STATS, TURNS, agent, mission, save

import vecenv
from vecenv import ConfigError, GameError, GameFault
from vecenv.games import malmo
from vecenv.games.common.deadline import Deadline
from vecenv.games.common.endpoints import Address
from vecenv.games.malmo.log import check_ending
from vecenv.games.malmo.wire import NUMBER, STEP_RESULT, Connection
from vecenv.servers.malmo.server import Instance

SKY = (130, 190, 250)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def serve(stack, count):
    instances = [stack.enter_context(contextlib.closing(Instance())) for _ in range(count)]
    return instances, [f"127.0.0.1:{instance.port}" for instance in instances]


def attached(stack, path, addresses, *, num_envs=1, game_kwargs=(), **settings):
    settings = {"workers": 0, "seed": 0, "infos": "all"} | settings
    kwargs = {"attach": addresses, **dict(game_kwargs)}
    envs = vecenv.make(f"malmo:{path}", num_envs, game_kwargs=kwargs, **settings)
    return stack.enter_context(envs)


def games(envs):
    found = [process for process in envs.processes() if process.kind == "game"]
    return sorted(found, key=lambda process: process.env_ids)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("handlers", [MOVES, TURNS + STATS], ids=["at once", "in turns"])
def test_episodes_match_a_count_made_from_the_first_info_and_the_actions(stack, tmp_path, handlers):
    path = save(tmp_path, mission(agent("Ann", handlers), agent("Bob", handlers), ticks=12))
    compass = {"movenorth": (0, -1), "moveeast": (1, 0), "movesouth": (0, 1), "movewest": (-1, 0)}
    envs = attached(stack, path, serve(stack, 2)[1], game_kwargs={"action_filter": list(compass)})
    assert envs.get_attr("commands")[0]["Ann"] == tuple(f"{verb} 1" for verb in compass)
    envs.reset()
    rng, returns, lengths, endings = np.random.default_rng(0), [], [], set()
    for _ in range(10):
        plan = rng.integers(4, size=(13, 2))
        batches = [envs.step(plan[:1])]
        while not batches[-1].done[0]:
            batches.append(envs.step(plan[None, len(batches)]))
        last_steps = []
        for role, name in enumerate(envs.agents):
            start = batches[0].infos[0][name]
            place = [start["XPos"], start["ZPos"]]
            prize = ticks = 0
            while ticks < 12 and not prize:
                move = list(compass.values())[plan[ticks, role]]
                place = np.clip(np.add(place, move), 0.5, (5.5, 3.5)).tolist()
                prize = 10 * (place == start["gold"]) - 10 * (place == start["lava"])
                ticks += 1
            returns.append(prize - ticks / 8)
            last_steps.append(ticks)  # the reply to one more step brings the news
            endings.add(prize)
            flags = [(b.terminated[0, role], b.truncated[0, role]) for b in batches]
            assert flags.pop(ticks) == (ticks < 12, ticks == 12)
            assert not np.any(flags)
            assert batches[-1].infos[0][name]["XPos"] == place[0]
        lengths.append(max(last_steps) + 1)
    assert endings == {-10, 0, 10}
    summary = envs.stats.summary()
    assert (summary["episodes"], summary["steps"], summary["faults"]) == (10, sum(lengths), 0)
    assert summary["mean_return"] == pytest.approx(np.mean(returns))
    assert summary["mean_length"] == pytest.approx(np.mean(lengths))


def test_images_are_upright_and_in_each_roles_own_shape(stack, tmp_path):
    small = agent("Bob", width=32, height=24, depth="true")
    envs = attached(stack, save(tmp_path, mission(agent("Ann"), small)), serve(stack, 2)[1])
    first, second = (group.obs[0, 0] for group in envs.reset().groups.values())
    assert (first.shape, second.shape) == ((36, 48, 3), (24, 32, 4))
    for image in (first, second):
        assert tuple(image[0, 0, :3]) == SKY != tuple(image[-1, 0, :3])
    picture = envs.render()[0]
    assert picture.shape == (36, 80, 3)
    assert np.array_equal(picture[:, :48], first)


@pytest.mark.parametrize(
    "limit",
    [
        '<AgentQuitFromReachingCommandQuota total="3"/>',
        '<AgentQuitFromReachingCommandQuota><Quota commands="move" quota="1"/>'
        '<Quota commands="look turn" quota="3"/></AgentQuitFromReachingCommandQuota>',
        '<AgentQuitFromTimeUp timeLimitMs="150"/>',
    ],
    ids=["total", "by verb", "time"],
)
def test_one_roles_limit_truncates_all_whom_it_ends_and_idling_stays_put(stack, tmp_path, limit):
    roles = agent("Ann", MOVES + limit), agent("Bob")
    text = mission(*roles, server="<ServerQuitWhenAnyAgentFinishes/>")
    options = {"commands": [], "idle": True}
    envs = attached(stack, save(tmp_path, text), serve(stack, 2)[1], game_kwargs=options)
    first = envs.reset()
    last = [envs.step([[0, 0]]) for _ in range(4)][-1]
    assert last.truncated.all() and not last.terminated.any()
    assert np.array_equal(last.final_obs, first.obs)


@pytest.mark.parametrize("moves", [MOVES, TURNS], ids=["at once", "in turns"])
@pytest.mark.parametrize("pause_ticks", [10, 12])
def test_time_that_passes_before_the_first_step_counts(stack, tmp_path, moves, pause_ticks):
    instances, addresses = serve(stack, 2)
    path = save(tmp_path, mission(agent("Ann", moves), agent("Bob", moves + STATS), ticks=12))
    envs = attached(stack, path, addresses, game_kwargs={"commands": ["turn 0"]})
    batch = envs.reset()
    [world] = instances[0]._worlds.values()
    for _ in range(pause_ticks):
        world.tick()
    while not batch.done[0]:
        batch = envs.step([[0, 0]])
    assert batch.truncated.all() and not batch.terminated.any()
    assert batch.episodes[0].returns == (-12 / 8, -12 / 8)


def test_a_world_that_cannot_be_joined_spends_the_restart_budget(stack, tmp_path):
    instances, addresses = serve(stack, 2)
    instances[0]._listeners[1].shutdown(socket.SHUT_RDWR)
    envs = attached(stack, save(tmp_path, mission()), addresses, max_restarts=1)
    with pytest.raises(vecenv.RestartLimitError, match="ended before it began"):
        envs.reset()


# A mock that loses its world at the command "chat break".
BREAKING = """
from vecenv.servers.malmo import server, world

healthy = world.World.step

def step(self, role, commands, key):
    if commands == "chat break":
        raise ConnectionError
    return healthy(self, role, commands, key)

world.World.step = step
server.main()
"""


def test_a_mission_that_breaks_down_is_a_fault_where_there_is_a_log(stack, tmp_path):
    launcher = tmp_path / "launchClient.sh"
    launcher.write_text(f'#!/bin/sh\n{shlex.join([sys.executable, "-c", BREAKING])} "$@"\n')
    launcher.chmod(0o755)
    options = {"binary": launcher, "commands": ["quit", "chat break"]}
    game = malmo.resolve(str(save(tmp_path, mission())), options)()
    stack.callback(game.close)
    game.reset(0, None)
    game.step([0, 0])
    assert game.step([0, 0]).terminated.all()
    game.reset(0, None)
    with pytest.raises(GameFault, match=r"\(Bob\) gave up the mission: ERROR_LOST_NETWORK"):
        game.step([0, 1])


@pytest.mark.parametrize(
    ("reads", "failure"),
    [
        (["RUNNING", "RUNNING ERROR_LOST_VIDEO DORMANT"], "ERROR_LOST_VIDEO"),
        (["MISSION_ABORTED DORMANT"], "MISSION_ABORTED"),
        (["RUNNING ERROR_LOST_VIDEO DORMANT RUNNING IDLING MISSION_ENDED"], None),
        (["RUNNING MISSION_ENDED ERROR_TIMED_OUT_WAITING_FOR_MISSION_END"], None),
        ([""], None),
    ],
    ids=["late", "after much output", "the mission before", "after the end", "silent"],
)
def test_only_the_state_that_ends_the_mission_counts(reads, failure):
    line = "[10:00:00] [Client thread/INFO]: [STDOUT]: CLIENT enter state: {}\n"
    logs = ("".join(map(line.format, states.split())) for states in reads)
    with pytest.raises(GameFault, match=failure) if failure else contextlib.nullcontext():
        check_ending(logs.__next__, "Ann")


def test_a_seed_repeats_its_episodes_and_an_instance_can_be_used_again(stack, tmp_path):
    path, addresses = save(tmp_path, mission()), serve(stack, 2)[1]
    options = {"experiment": 31, "episode": 6}

    def first_views(envs, seed):
        views = [envs.reset(seed=seed).obs, envs.step([[2, 2]]).obs, envs.reset().obs]
        return [view.tobytes() for view in views]

    with attached(stack, path, addresses, game_kwargs=options) as envs:
        views = first_views(envs, 3)
        assert views[0] != views[2]
        assert (envs.get_attr("experiment"), envs.get_attr("episode")) == (["31"], [8])
        assert first_views(envs, 3) == views != first_views(envs, 4)
    assert first_views(attached(stack, path, addresses, game_kwargs=options), 3) == views


def test_worker_count_does_not_change_rollouts(stack, tmp_path):
    path, addresses = save(tmp_path, mission()), serve(stack, 4)[1]

    def rollout(workers):
        with attached(stack, path, addresses, num_envs=2, workers=workers) as envs:
            envs.reset()
            batches = [envs.step(envs.sample_actions()) for _ in range(30)]
        assert not np.array_equal(*batches[0].obs)
        return [(b.obs.tobytes(), b.rewards.tolist(), b.done.tolist(), b.infos) for b in batches]

    assert rollout(0) == rollout(2)


def test_a_killed_role_restarts_its_whole_match_and_no_other():
    with vecenv.make("mock:malmo", 2, workers=1, seed=0, game_kwargs={"idle": True}) as envs:
        idle = np.full((2, 2), 4)
        envs.reset()
        last_good = envs.step(idle)
        before = [process.pid for process in games(envs)]
        os.kill(before[1], signal.SIGKILL)
        batch = envs.step(idle)
        assert batch.faulted.tolist() == batch.done.tolist() == [True, False]
        assert batch.truncated[0].all() and not batch.rewards[0].any()
        assert np.array_equal(batch.final_obs[0], last_good.obs[0])
        after = [process.pid for process in games(envs)]
        assert all(map(is_gone, before[:2])) and after[2:] == before[2:]
        for _ in range(41):
            envs.step(idle)
        summary = envs.stats.summary()
        assert (summary["faults"], summary["episodes"], summary["mean_length"]) == (1, 2, 41)
    assert all(map(is_gone, after))


def test_a_launcher_gets_its_flags_and_resync_is_no_fault(tmp_path):
    launcher, log = tmp_path / "launchClient.sh", tmp_path / "launches"
    launcher.write_text(
        f'#!/bin/sh\necho "$@" >> {shlex.quote(str(log))}\n'
        f'{shlex.quote(sys.executable)} -m vecenv.servers.malmo "$@"\n'
    )
    launcher.chmod(0o755)
    options = {"binary": launcher, "extra_args": ["-scorepolicy", "1"], "resync": 2}
    path = save(tmp_path, mission(agent("Ann")))
    with vecenv.make(f"malmo:{path}", workers=0, game_kwargs=options) as envs:
        launches = []
        for _ in range(4):
            envs.reset()
            envs.step([[2]])
            launches.append(games(envs)[0])
        assert envs.stats.summary()["faults"] == 0
        assert envs.get_attr("episode") == [4]
    assert launches[0].pid == launches[1].pid != launches[2].pid == launches[3].pid
    expected = [f"-port {launch.ports[0]} -env -scorepolicy 1" for launch in launches[::2]]
    assert log.read_text().splitlines() == expected


def test_resync_waits_for_attached_instances_to_be_replaced(stack, tmp_path):
    instances, addresses = serve(stack, 2)
    replacements = []

    def replace():
        for instance in instances:
            if instance.exited.wait(60):
                replacements.append(Instance(instance.port))
                stack.callback(replacements[-1].close)

    envs = attached(stack, save(tmp_path, mission()), addresses, game_kwargs={"resync": 1})
    envs.reset()
    envs.step([[2, 2]])
    launcher = threading.Thread(target=replace, daemon=True)
    launcher.start()
    envs.reset()
    launcher.join()
    assert len(replacements) == 2
    assert not envs.step([[2, 2]]).done[0]
    assert envs.stats.summary()["faults"] == 0


def test_a_lost_world_is_a_fault_and_not_the_end_of_an_episode(stack, tmp_path):
    instances, addresses = serve(stack, 2)
    options = {"attach": addresses, "commands": ["turn 1", "quit"]}
    game = malmo.resolve(str(save(tmp_path, mission())), options)()
    stack.callback(game.close)
    game.reset(0, None)
    game.step([1, 0])
    assert game.step([0, 0]).terminated.tolist() == [True, False]
    instances[0].close()
    with pytest.raises(GameFault, match="role 0, Ann"):
        game.step([None, 0])


IMAGE = bytes(range(12))
YES, NO = NUMBER.pack(1), NUMBER.pack(0)


def step_reply(image=IMAGE, reward=0.0, done=False, taken=True, info=b"{}"):
    return [image, STEP_RESULT.pack(reward, done, taken), info, b""]


@pytest.fixture
def scripted(stack, tmp_path):
    """Builds a one-role game on a server whose replies are given. The last of each repeats."""

    def build(timeout_s=30, handlers=MOVES, **replies):
        script = {
            "Status": [[b"{}"]],
            "Init": [[YES]],
            "Close": [[YES]],
            "Quit": [[YES]],
            "MissionInit": [[YES, b""]],
            "Peek": [[IMAGE, b"\0"]],
            "Step": [step_reply()],
        }
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

        def converse(client):
            while True:
                request = client.receive().decode()
                queue = next((q for verb, q in script.items() if request[1:].startswith(verb)), [])
                if queue:
                    reply = queue.pop(0) if len(queue) > 1 else queue[0]
                    if reply is None:
                        return
                    client.send(*reply)

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    with listener.accept()[0] as sock, contextlib.suppress(OSError):
                        converse(Connection(sock))

        threading.Thread(target=accept, daemon=True).start()
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        path = save(tmp_path, mission(agent("Ann", handlers, width=2, height=2)))
        game = malmo.resolve(str(path), {"attach": f"127.0.0.1:{listener.getsockname()[1]}"})()
        stack.callback(game.close)
        script |= replies
        game._within = lambda option: Deadline(timeout_s, option)
        return game

    return build


def test_retries_lose_no_reward_and_an_empty_last_frame_repeats_the_one_before(scripted):
    game = scripted(
        MissionInit=[[NO, b""], [YES, b""]],
        Peek=[[b"", b"\0"], [IMAGE, b"\0"]],
        Step=[
            step_reply(b"", 1.0, taken=False),
            step_reply(reward=2.0, info=b"not json"),
            step_reply(IMAGE[::-1], info=b'{"Life": 20}'),
            step_reply(b"", 5.0, done=True, taken=False, info=b""),
        ],
    )
    assert game.reset(0, None).obs[0].ravel().tolist() == [*range(6, 12), *range(6)]
    first, second, last = (game.step([0]) for _ in range(3))
    assert (first.rewards[0], first.info) == (3.0, {"Ann": {"unparsed": "not json"}})
    assert (last.rewards[0], last.terminated[0], last.info) == (5.0, True, {"Ann": {"Life": 20}})
    assert np.array_equal(last.obs[0], second.obs[0])


def test_a_deadline_may_be_huge_and_a_reset_takes_no_options(scripted):
    game = scripted(timeout_s=1e12)
    game.reset(0, {})
    with pytest.raises(ConfigError, match="game_kwargs"):
        game.reset(0, {"resync": 2})


@pytest.mark.parametrize(("last_tick", "truncated"), [(5011, True), (5007, False)])
def test_the_clock_is_read_at_the_start_and_allows_for_late_infos(scripted, last_tick, truncated):
    """The limit is 12 ticks, and Minecraft sends no info on the tick that ends a mission."""

    def at(tick, **reply):
        return step_reply(info=json.dumps({"TotalTime": tick}).encode(), **reply)

    early = [step_reply(reward=1.0, info=b""), at(5001, reward=2.0)]
    game = scripted(handlers=MOVES + STATS, Step=[*early, at(last_tick, reward=4.0, done=True)])
    game.reset(0, None)
    step = game.step([0])
    assert (step.rewards[0], step.truncated[0], step.terminated[0]) == (7, truncated, not truncated)


def test_a_mission_that_is_over_after_one_frame_ends_on_its_first_step(scripted):
    game = scripted(Peek=[[IMAGE, b"\1"]], Step=[step_reply(b"", done=True, taken=False, info=b"")])
    assert game.reset(0, None).obs[0].shape == (2, 2, 3)
    step = game.step([0])
    assert (step.rewards.tolist(), step.terminated.tolist()) == ([0.0], [True])


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ({"MissionInit": [[NO, b""]]}, r"did not accept the mission .* \(mission_timeout_s\)"),
        ({"Peek": [[b"", b"\0"]]}, "did not send a first image within"),
        ({"Peek": [[b"", b"\1"]]}, "ended before it began"),
        ({"Step": [[]]}, r"did not take a command within 0.5 s \(call_timeout_s\)"),
        ({"Step": [step_reply(taken=False)]}, "did not take a command within"),
        ({"Step": [None]}, "did not take a command: .*(closed|reset)"),
        ({"Step": [[IMAGE, b"short", b"", b""]]}, "did not take a command: unpack"),
        ({"Quit": [[NO]]}, "did not quit its mission within"),
    ],
)
def test_no_wait_is_unbounded(scripted, replies, message):
    game = scripted(timeout_s=0.5, **replies)
    with pytest.raises(GameFault, match=message):
        game.reset(0, None)
        game.step([0])
        game.reset(0, None)


def test_an_image_of_the_wrong_size_is_an_error(scripted):
    with pytest.raises(GameError, match=r"Ann got an image of 24 bytes.*\(2, 2, 3\)"):
        scripted(Peek=[[IMAGE * 2, b"\0"]]).reset(0, None)


def test_connections_have_no_delay_and_the_mock_survives_bad_requests(stack):
    address, deadline = Address("127.0.0.1", serve(stack, 1)[0][0].port), Deadline(30, "test")
    for request in (b"<Dance/>", b"<Find>no token</Find>", b"\xff"):
        with contextlib.closing(Connection.open(address, deadline)) as connection:
            assert connection.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            connection.send(b"<Status/>", request)
            assert connection.receive(deadline) == b"{}"
            with pytest.raises(ConnectionError):
                connection.receive(deadline)
