"""A server that is given no token makes one, which only its owner's clients find."""

import contextlib
import os
import stat
from pathlib import Path

import pytest
from command_line import invoke
from serving import Server

import vecenv
from vecenv.cli.status import fetch_status
from vecenv.hosts.remote.grpc import token_files
from vecenv.hosts.remote.grpc.channels import Target
from vecenv.servers.service.policy import Limits, Policy
from vecenv.servers.service.server import Listener, Service

LIMITS = Limits(max_clients=2, max_envs=1, max_workers=1, max_request_mb=1, max_batch_mb=1)


@pytest.fixture(autouse=True)
def become(tmp_path, monkeypatch):
    """Gives this process the home and the temporary folder of a user of that name."""

    def become(user):
        for variable in ("HOME", "TMPDIR"):
            (folder := tmp_path / user / variable).mkdir(parents=True, exist_ok=True)
            monkeypatch.setenv(variable, str(folder))
        monkeypatch.setattr("tempfile.tempdir", None)

    monkeypatch.delenv("VECENV_TOKEN", raising=False)
    become("owner")
    return become


@contextlib.contextmanager
def serving(**settings):
    service = Service(Policy(games={"mock:battle": {}}), LIMITS, Listener(**settings))
    try:
        yield service.address
    finally:
        service.stop(0)


def admits(address, token=None):
    try:
        return fetch_status(Target(address, token, None))["state"] == "serving"
    except vecenv.ServiceError as error:
        assert "token is missing or wrong" in str(error)
        return False


def shown(address):
    """A route opens no connection."""
    route = Target(address, None, None).route()
    return route.address, [value.removeprefix("Bearer ") for _, value in route.metadata]


def files():
    return list(Path.home().glob(".vecenv/tokens/*"))


def test_only_the_owner_and_whoever_is_told_the_token_get_in(become):
    with serving() as address:
        (file,) = files()
        assert [stat.S_IMODE(p.stat().st_mode) for p in (file, file.parent)] == [0o600, 0o700]
        assert invoke(["status", address]).exit_code == 0 and not admits(address, "guess")
        become("stranger")
        with pytest.raises(vecenv.ServiceError, match="file that the server named"):
            vecenv.connect(address, "mock:battle")
        assert invoke(["status", address]).exit_code == 1
        assert invoke(["status", address, "--token-file", str(file)]).exit_code == 0
    assert not file.exists()


def test_no_token_is_made_if_one_is_given_or_waived():
    with serving(insecure=True) as open_to_all, serving(token="sesame") as locked:
        assert admits(open_to_all) and admits(locked, "sesame") and not admits(locked)
        assert not files()
    with pytest.raises(vecenv.ConfigError, match="not empty"):
        Listener(token="")


def test_each_server_and_each_run_has_a_token_of_its_own():
    with serving() as first, serving(host="localhost") as second:
        (old,) = shown(first)[1]
        assert admits(first) and admits(second.replace("127.0.0.1", "localhost"))
        assert not admits(second, old)
    with serving(port=int(first.rpartition(":")[2])) as again:
        assert admits(again) and not admits(again, old)


def test_a_token_goes_only_to_the_address_that_it_was_made_for():
    with token_files.published("made", "127.0.0.1", 7470):
        assert shown("localhost:7470") == shown("127.0.0.1:7470") == ("127.0.0.1:7470", ["made"])
        for other in ("[::1]:7470", "127.0.0.2:7470", "127.0.0.1:7471", "games.example:7470"):
            assert shown(other) == (other, [])


def test_the_environments_token_is_not_shown_to_whoever_has_the_port_next(monkeypatch):
    monkeypatch.setenv("VECENV_TOKEN", "lasting")
    assert shown("127.0.0.1:7470")[1] == ["lasting"]
    target = Target("127.0.0.1:7470", None, None)
    with token_files.published("made", "127.0.0.1", 7470):
        assert target.route().metadata == (("authorization", "Bearer made"),)
    assert target.route().metadata == ()


@pytest.mark.slow
def test_a_killed_servers_token_is_not_used_and_the_next_server_removes_it():
    with Server("mock:battle") as server:
        server.process.kill()
    (stale,) = files()
    assert shown(server.address)[1] == []
    token = stale.read_text()
    with serving():
        assert [file.read_text() == token for file in files()] == [False]


@pytest.mark.slow
def test_a_client_follows_its_server_through_a_restart():
    with serving() as address:
        envs = vecenv.connect(address, "mock:battle")
        envs.reset()
    with envs, serving(port=int(address.rpartition(":")[2])):
        faulted = [envs.step(envs.sample_actions()).faulted.any() for _ in range(2)]
    assert faulted == [True, False]


@pytest.mark.parametrize("flaw", ["open", "link", "no home"])
def test_an_unsafe_folder_is_passed_over(tmp_path, monkeypatch, flaw):
    (folder := Path.home() / ".vecenv/tokens").parent.mkdir()
    if flaw == "link":
        (elsewhere := tmp_path / "elsewhere").mkdir(0o700)
        folder.symlink_to(elsewhere)
    else:
        folder.mkdir()
        folder.chmod(0o777)
    if flaw == "no home":
        monkeypatch.setenv("HOME", str(tmp_path / "no/such/home"))
    with serving() as address:
        assert admits(address) and not admits(address, "guess") and not list(folder.iterdir())


def test_another_users_files_are_neither_read_nor_written(monkeypatch):
    with token_files.published("made", "127.0.0.1", 7470):
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert shown("127.0.0.1:7470")[1] == []
        with pytest.raises(vecenv.ConfigError, match=r"another user's.*--token-file"), serving():
            pass
