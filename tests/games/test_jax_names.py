"""What `jaxmarl:` and `pgx:` refuse before any engine loads. The games are in tests/suites/jax."""

import sys

import pytest

import vecenv


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("jaxmarl:simple_spread", {}, "Did you mean 'MPE_simple_spread_v3'"),
        ("jaxmarl:coin_game", {}, "not supported: JaxMARL flags a time limit"),
        ("jaxmarl:3m", {"scenario": "8m"}, "names its map"),
        ("jaxmarl:3m", {"device": 0}, "device must be a name"),
        ("pgx:connect4", {}, "Did you mean 'connect_four'"),
        ("pgx:bridge_bidding", {}, "needs a table of solved deals"),
        ("pgx:hex", {"size": 5}, "no option 'size'"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        vecenv.make(name, game_kwargs=options)


@pytest.mark.parametrize(("package", "game_id"), [("jaxmarl", "3m"), ("pgx", "chess")])
def test_a_missing_engine_says_what_to_install(package, game_id, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(vecenv.MissingPackageError, match=f"-m pip install '?{package}"):
        vecenv.make(f"{package}:{game_id}")
