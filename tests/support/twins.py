"""Plays a built-in grid game beside its original."""

import contextlib

from conformance import contents

import vecenv

SPEC = ("agents", "groups", "state_space", "max_episode_steps", "family")


@contextlib.contextmanager
def both(name, options=None, envs=2, **settings):
    """A runner of the built-in game, and one of the original."""
    settings = {"workers": 0, "seed": 7, "game_kwargs": options, **settings}
    with (
        vecenv.make(name, envs, **settings) as ours,
        vecenv.make(f"gym:{name.partition(':')[2]}", envs, **settings) as theirs,
    ):
        for field in SPEC:
            assert getattr(ours.spec, field) == getattr(theirs.spec, field), field
        assert ours.spec.name.partition(":")[2] == theirs.spec.name.partition(":")[2]
        yield ours, theirs


def assert_same_batch(ours, theirs):
    """Bit for bit, and far more quickly than `assert_same`."""
    ours, theirs = contents(ours), contents(theirs)
    (own_group,), (other_group,) = ours.pop("groups").values(), theirs.pop("groups").values()
    for field, own in (ours | own_group).items():
        other = (theirs | other_group)[field]
        if hasattr(own, "tobytes"):
            own, other = [(each.dtype, each.shape, each.tobytes()) for each in (own, other)]
        assert own == other, field
