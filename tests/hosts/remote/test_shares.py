"""How envs are dealt to servers, and where they go when one is out of reach."""

import pytest

import vecenv
from vecenv.hosts.remote.shares import Share, deal, move


def dealt(num_envs, servers, workers=0, games=1):
    return deal(Share(range(num_envs), games, 0, workers), range(servers))


def outline(shares):
    return [(share.place, list(share.rows), share.workers) for share in shares]


def test_envs_go_to_workers_and_workers_to_servers():
    assert outline(dealt(5, 2)) == [(0, [0, 1], 0), (1, [2, 3, 4], 0)]
    assert outline(dealt(6, 2, workers=3)) == [(0, [0, 1], 1), (1, [2, 3, 4, 5], 2)]
    assert outline(dealt(4, 2, workers=1)) == [(0, [0, 1], 1), (1, [2, 3], 1)]
    assert outline(dealt(2, 3)) == [(0, [0], 0), (1, [1], 0)]


def test_an_env_stays_with_its_standbys():
    assert outline(dealt(3, 2, workers=6, games=2)) == [(0, [0, 1], 2), (1, [2, 3, 4, 5], 4)]


def test_a_share_spreads_once_over_the_servers_that_seem_well():
    shares = dealt(16, 4)
    pieces = move(shares[0], [1, 2, 3], {0, 2}, shares)
    assert outline(pieces) == [(1, [0, 1], 0), (3, [2, 3], 0)]
    assert outline(move(pieces[0], [2, 3], set(), [*shares[1:], *pieces])) == [(2, [0, 1], 0)]
    assert outline(move(shares[0], [1, 2], {0, 1, 2}, shares)) == [(1, [0, 1, 2, 3], 0)]


def test_a_server_without_envs_is_the_first_to_get_some():
    shares = dealt(2, 3)
    assert outline(move(shares[0], [1, 2], {0}, shares)) == [(2, [0], 0)]


@pytest.mark.parametrize(
    ("address", "settings", "message"),
    [
        ([], {}, "list of addresses is empty"),
        (["127.0.0.1:1", None], {}, "host:port, not None"),
        ({"127.0.0.1:1"}, {}, "host:port"),
        (["127.0.0.1:1"] * 2, {"token": ["one"]}, "token must be .* has 1 and address has 2"),
        ("127.0.0.1:1", {"tls": [True, False]}, "tls must be .* has 2 and address has 1"),
        (["127.0.0.1:1"] * 2, {"workers": 3}, "more than the 2 envs"),
    ],
)
def test_bad_arguments_are_refused_before_anything_connects(address, settings, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        vecenv.connect(address, "mock:battle", 2, **settings)
