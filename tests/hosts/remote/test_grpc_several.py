"""One runner over several real servers: its values, and what it does when one is lost."""

import contextlib
import json
import socket

import conformance
import pytest
import trustme
from command_line import invoke
from journal_games import MODES, Walk, kill_worker, play, run, whole
from processes import until
from service_games import CRASH, PLAY, notes
from serving import Relay, Server, allow

import vecenv

pytestmark = pytest.mark.slow

WALK = "python:journal_games.Walk"
DIARY, WHO, SCREEN = (f"python:service_games.{name}" for name in ("Diary", "Who", "Screen"))
FLAGS = (
    *(WALK, DIARY, WHO, SCREEN, conformance.SUM, "mpe:simple", "--insecure"),
    *allow("option", ["folder", "family"]),
    *[word for kind in ("call", "get", "set") for word in allow(kind, ["*"])],
)
RESUME = {"seed": 5, "on_fault": "resume"}
QUICK = {"connect_timeout_s": 3, "workers": 1}


@pytest.fixture(scope="module")
def servers():
    with Server(*FLAGS) as first, Server(*FLAGS) as second:
        yield first, second


@pytest.fixture
def doomed():
    with Server(*FLAGS) as server:
        yield server


def connect(peers, *arguments, **settings):
    return vecenv.connect([peer.address for peer in peers], *arguments, **settings)


def end(server):
    server.process.kill()
    server.process.wait()


def loads(server):
    """The number of envs of each stream."""
    return sorted(client["envs"] for client in server.status()["clients"])


def nobody():
    """An address at which nothing listens, for as long as the socket is held."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder, f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.mark.parametrize(
    ("autoreset", "standby"), [*[(mode, 0) for mode in MODES], ("same_step", 1)]
)
def test_a_run_that_loses_a_server_is_the_local_run(servers, doomed, autoreset, standby):
    def push(envs, step):
        if step == 2:
            envs.call("push", 0.5)
            envs.set_attr("bonus", 3.0, env_ids=[1])

    def push_and_end(step):
        push(envs, step)
        if step == 3:
            end(doomed)

    *expected, _ = run(Walk, 3, 24, push, workers=0, autoreset=autoreset, **RESUME)
    settings = {"autoreset": autoreset, "standby": standby, "max_restarts": 1, **RESUME, **QUICK}
    with connect([servers[0], doomed], WALK, 3, **settings) as envs:
        first = envs.reset()
        seen = [whole(first), *play(envs, first, 24, push_and_end)[0]]
        summary = envs.stats.summary()
        assert loads(servers[0]) == [1 + standby, 2 + 2 * standby]
    assert summary.pop("resumed") == 2 * (1 + standby)
    assert [seen, summary] == expected


@pytest.mark.parametrize("standby", [0, 1])
def test_games_have_the_ids_seeds_and_options_that_one_server_gives(servers, standby):
    def facts(peers):
        options = [{"mark": 10 + env} for env in range(3)]
        with connect(peers, WHO, game_kwargs=options, seed=3, standby=standby, workers=2) as envs:
            envs.reset()
            workers = [(info.env_ids, info.standby) for info in envs.processes()]
            return envs.get_attr("facts"), sorted(workers)

    both = facts(servers)
    assert both == facts(servers[:1])
    assert [each[:3] for each in both[0]] == [
        (env, env * (1 + standby), 10 + env) for env in range(3)
    ]


def test_a_batched_game_is_known_by_the_runners_ids(servers):
    with connect(servers, conformance.SUM, 4, workers=2) as envs:
        envs.set_attr("out", None, env_ids=[2, 3])
        with pytest.raises(vecenv.ConfigError, match="all of the envs 2 to 3"):
            envs.set_attr("out", None, env_ids=[3])


def test_a_checkpoint_goes_on_over_other_servers(servers):
    with vecenv.make(WALK, 3, workers=0, **RESUME) as envs:
        expected = play(envs, envs.reset(), 24)[0]
    with connect(servers, WALK, 3, workers=2, **RESUME) as envs:
        before = play(envs, envs.reset(), 7)[0]
        saved = envs.state_dict()
    for peers in (servers[:1], servers[::-1]):
        with connect(peers, WALK, 3, workers=1, on_fault="resume") as envs:
            assert before + play(envs, envs.load_state_dict(saved), 17)[0] == expected


def test_a_step_goes_to_all_servers_before_any_answer_is_awaited(servers, tmp_path):
    options = {"game_kwargs": {"folder": str(tmp_path)}}
    with Relay(servers[0].port) as relay, connect([relay, servers[1]], DIARY, 2, **options) as envs:
        envs.reset()
        relay.flowing.clear()
        envs.step_async([[PLAY]] * 2)
        until(lambda: notes(tmp_path, 1))
        assert not notes(tmp_path, 0)
        relay.flowing.set()
        assert envs.step_wait().obs[:, 0, 0].tolist() == [1, 1]


def test_a_lost_servers_envs_spread_over_the_others_with_their_tags(servers, doomed, caplog):
    with connect([servers[0], doomed, servers[1]], DIARY, 6, max_episode_steps=3, **QUICK) as envs:
        envs.set_tag("moved", [3])
        envs.reset()
        envs.step([[PLAY]] * 6)
        end(doomed)
        batch = envs.step([[PLAY]] * 6)
        assert batch.faulted.tolist() == [False, False, True, True, False, False]
        assert batch.obs[:, 0, 0].tolist() == [2, 2, 0, 0, 2, 2]
        assert [doomed.address in fault.cause for fault in envs.stats.faults] == [True] * 2
        assert list(map(loads, servers)) == [[1, 2], [1, 2]]
        assert [info.env_ids for info in envs.processes()] == [(0, 1), (2,), (3,), (4, 5)]
        for _ in range(3):
            assert not envs.step([[PLAY]] * 6).faulted.any()
    assert servers[1].status()["games"][DIARY]["by_tag"]["moved"]["episodes"] == 1
    assert f"env 3 to the server at {servers[1].address}, since" in caplog.text


def test_envs_stay_with_a_server_that_comes_back(servers):
    with Relay(servers[1].port) as relay, connect([servers[0], relay], DIARY, 2) as envs:
        envs.reset()
        relay.cut()
        assert envs.step([[PLAY]] * 2).faulted.tolist() == [False, True]
        assert loads(servers[0]) == [1]


def test_the_others_go_on_while_a_silent_server_is_noticed_and_tried_again(servers):
    with (
        Relay(servers[1].port) as relay,
        connect([servers[0], relay], DIARY, 2, silence_timeout_s=4, **QUICK) as envs,
    ):
        envs.reset()
        relay.flowing.clear()
        envs.send([[PLAY]] * 2)
        faults_by_step = []
        while 1 not in (batch := envs.recv(1)).env_ids:
            faults_by_step.append(len(envs.stats.faults))
            envs.send([[PLAY]], [0])
        assert batch.faulted.tolist() == (batch.env_ids == 1).tolist()
        assert faults_by_step.count(0) > 2 and faults_by_step.count(1) > 2
        assert relay.address in envs.stats.faults[0].cause and loads(servers[0]) == [1, 1]
    until(lambda: not loads(servers[1]))


@pytest.mark.parametrize("limit", [("--max-clients", 1), ("--max-envs", 1)])
def test_if_no_server_takes_the_envs_the_error_has_the_reason_of_each(doomed, limit):
    with (
        Server(*FLAGS, *limit) as small,
        connect([small, doomed], DIARY, 3, max_restarts=1, **QUICK) as alone,
    ):
        alone.reset()
        end(doomed)
        with pytest.raises(vecenv.RestartLimitError) as caught:
            alone.step([[PLAY]] * 3)
    assert all(word in str(caught.value) for word in (doomed.address, small.address, limit[0]))


def test_a_piece_that_one_server_refuses_goes_to_the_next(servers, doomed):
    with (
        Server(*FLAGS, "--max-clients", 1) as full,
        connect([full, doomed, servers[0]], DIARY, 6, max_restarts=1, **QUICK) as envs,
    ):
        envs.reset()
        end(doomed)
        assert envs.step([[PLAY]] * 6).faulted.sum() == len(envs.stats.faults) == 2
        assert (loads(full), loads(servers[0])) == ([2], [1, 1, 2])


def test_a_server_for_which_the_batch_is_too_large_is_passed_over(servers, doomed):
    with (
        Server(*FLAGS, "--max-batch-mb", 1) as small,
        connect([doomed, small, servers[0]], SCREEN, 1, max_restarts=1, **QUICK) as envs,
    ):
        envs.reset()
        end(doomed)
        assert envs.step([[PLAY]]).faulted.all() and loads(servers[0]) == [1]


@pytest.mark.parametrize("option", ["width=2", "width=0"], ids=["unlike", "cannot be built"])
def test_a_server_whose_game_will_not_do_is_passed_over(servers, doomed, option):
    with (
        Server(WHO, "--insecure", "--set", option) as odd,
        connect([doomed, odd, servers[0]], WHO, 1, max_restarts=1, **QUICK) as envs,
    ):
        envs.reset()
        end(doomed)
        assert envs.step([[PLAY]]).faulted.all() and loads(servers[0]) == [1]


@pytest.mark.parametrize("workers", [None, 9])
def test_a_batched_game_s_setting_reaches_the_same_envs_after_a_move(servers, doomed, workers):
    settings = {"workers": workers, "connect_timeout_s": 3}
    with connect([doomed, *servers], "mpe:simple", 30, **settings) as envs:
        envs.reset()
        before = [info.env_ids for info in envs.processes()]
        envs.set_attr("max_cycles", 5, env_ids=before[0])
        expected = envs.get_attr("max_cycles")
        end(doomed)
        assert envs.step(envs.sample_actions()).faulted.sum() == 10
        assert envs.get_attr("max_cycles") == expected
        assert [info.env_ids for info in envs.processes()] == before


def test_envs_of_different_families_are_refused_on_several_servers(servers):
    options = [{}, {"family": "smac"}]
    with pytest.raises(vecenv.ConfigError, match="env 1 has the family"):
        connect(servers, WHO, game_kwargs=options)


def test_a_run_outlives_the_loss_of_all_servers_if_one_comes_back(doomed):
    settings = {"max_restarts": 10, **QUICK}
    with Server(*FLAGS) as other, connect([doomed, other], DIARY, 4, **settings) as envs:
        envs.reset()
        end(doomed), end(other)
        envs.send([[PLAY]] * 4)
        until(lambda: not len(envs.recv(timeout_s=0.1).env_ids) and len(envs.stats.faults) > 4)
        with Server(*FLAGS, port=other.port) as back:
            assert envs.step_wait().faulted.all() and loads(back) == [2, 2]
            assert envs.step([[PLAY]] * 4).obs[:, 0, 0].tolist() == [1] * 4


def test_a_server_beyond_the_last_env_is_a_spare(servers, doomed):
    with connect([doomed, servers[0]], DIARY, 1, **QUICK) as envs:
        envs.reset()
        assert not loads(servers[0])
        end(doomed)
        assert envs.step([[PLAY]]).faulted.all() and loads(servers[0]) == [1]


def test_a_crash_names_its_server_and_env_and_moves_nothing(servers):
    with connect(servers, DIARY, 2) as envs:
        envs.reset()
        assert envs.step([[PLAY], [CRASH]]).faulted.tolist() == [False, True]
        (fault,) = envs.stats.faults
        assert servers[1].address in fault.cause and "env 1's step" in fault.cause
        kill_worker(envs, 0)
        assert envs.step([[PLAY]] * 2).faulted.tolist() == [True, False]
        assert list(map(loads, servers)) == [[1], [1]]


def test_every_server_must_be_there_at_first_and_offer_the_same_game(servers):
    holder, address = nobody()
    with holder, pytest.raises(vecenv.ServiceError, match=address):
        vecenv.connect([servers[0].address, address], DIARY, 2, **QUICK)
    with Server(WHO, "--set", "width=2", "--max-envs", 1) as other:
        for game, count, message in [
            (WHO, 2, f"on the server at {other.address} is unlike .* {servers[0].address}"),
            (DIARY, 2, f"{other.address} refuses: it does not serve"),
            (WHO, 4, f"{other.address} refuses: 2 envs .*--max-envs"),
        ]:
            with pytest.raises(vecenv.ConfigError, match=message):
                connect([servers[0], other], game, count)
    until(lambda: not loads(servers[0]))


def test_each_server_may_have_its_own_token_and_certificate(tmp_path):
    authority, trusted, pem = trustme.CA(), tmp_path / "trusted", tmp_path / "pem"
    authority.cert_pem.write_to_path(trusted)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with contextlib.ExitStack() as stack:
        flags = "--tls-key", pem, "--tls-cert", pem
        own = stack.enter_context(Server(DIARY, *flags, env={"VECENV_TOKEN": "sesame"}))
        peers = stack.enter_context(Server(DIARY)), own
        with connect(peers, DIARY, 2, token=[None, "sesame"], tls=[None, trusted]) as envs:
            assert len(envs.reset().env_ids) == 2
        with pytest.raises(vecenv.ServiceError, match=f"{own.address} refuses: the token"):
            connect(peers, DIARY, 2, token=[None, "barley"], tls=[None, trusted])


def test_status_shows_the_servers_that_answer_and_names_the_others(servers):
    holder, address = nobody()
    addresses = [server.address for server in servers]
    with holder:
        done = invoke(["status", addresses[0], address, addresses[1], "--json"])
    assert done.exit_code == 1 and address in done.stderr
    assert [json.loads(line)["address"] for line in done.stdout.splitlines()] == addresses
    done = invoke(["status", *addresses])
    assert done.exit_code == 0 and all(f"at {each}: serving" in done.stdout for each in addresses)
