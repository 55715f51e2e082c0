"""An observation that cannot reach the caller is an error, and never arrives as its repr."""

import os
import threading

import pytest
from service_games import Sayer
from serving import HERE, Server

import vecenv


class Locked(Sayer):
    def step(self, actions):
        return vecenv.Timestep([{"said": [threading.Lock()]}])


class Complex(Sayer):
    """From its first step on, env 1 sees what can be pickled, but has no plain form."""

    def step(self, actions):
        is_odd = actions is not None and vecenv.current_env_id() == 1
        return vecenv.Timestep([{"said": 1j if is_odd else "plain"}])


def test_an_observation_that_cannot_be_pickled_is_an_error():
    with vecenv.make(Locked, workers=0) as envs, pytest.raises(vecenv.GameError) as caught:
        envs.reset()
    assert "observation holds a lock" in str(caught.value)


def test_an_observation_that_cannot_cross_the_network_is_an_error():
    name = f"python:{__name__}.Complex"
    server = Server(name, path=os.pathsep.join([str(HERE), os.path.dirname(__file__)]))
    with server, vecenv.connect(server.address, name, 2, workers=1) as envs:
        envs.reset()
        with pytest.raises(vecenv.GameError, match=r"env 1: .*observation, a complex cannot"):
            envs.step([[0], [0]])
        assert envs.reset().obs["said"].tolist() == [["plain"]] * 2
