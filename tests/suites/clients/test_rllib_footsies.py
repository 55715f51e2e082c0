"""RLlib's Footsies client, encoder and env against our mock. No Ray cluster is started."""

import contextlib

import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from ray.rllib.examples.envs.classes.multi_agent.footsies.encoder import FootsiesEncoder
from ray.rllib.examples.envs.classes.multi_agent.footsies.footsies_env import FootsiesEnv
from ray.rllib.examples.envs.classes.multi_agent.footsies.game.footsies_game import FootsiesGame
from ray.rllib.examples.envs.classes.multi_agent.footsies.game.proto import footsies_service_pb2

import vecenv
from vecenv.games.footsies.encoder import Encoder
from vecenv.games.footsies.moves import Move
from vecenv.games.footsies.wire import SCHEMA
from vecenv.servers.footsies.server import Service, serve


@pytest.fixture
def port():
    server, port = serve(Service())
    yield port
    server.stop(None)


def outline(file):
    fields = {
        message.name: {(f.number, f.name, f.type, f.label, f.type_name) for f in message.field}
        for message in file.message_type
    }
    methods = {
        (service.name, m.name, m.input_type, m.output_type, m.client_streaming, m.server_streaming)
        for service in file.service
        for m in service.method
    }
    return file.package, fields, methods


def test_the_service_definitions_are_the_same():
    theirs = descriptor_pb2.FileDescriptorProto()
    footsies_service_pb2.DESCRIPTOR.CopyToProto(theirs)
    assert outline(SCHEMA.file) == outline(theirs)


def assert_encoded_alike(states, delay):
    ours, theirs = Encoder(delay), FootsiesEncoder(delay)
    for state in states:
        expected = theirs.encode(state)
        obs, _ = ours.encode(SCHEMA["GameState"].FromString(state.SerializeToString()))
        np.testing.assert_array_equal(obs, [expected["p1"], expected["p2"]], strict=True)


@pytest.mark.parametrize("delay", [0, 1, 4])
def test_their_client_plays_to_knock_outs_and_the_encoders_agree(port, delay):
    game, rng = FootsiesGame("127.0.0.1", port), np.random.default_rng(delay)
    for _ in range(5):
        game.reset_game()
        game.start_game()
        states = [game.get_state()]
        while not (states[-1].player1.is_dead or states[-1].player2.is_dead):
            assert len(states) < 5000
            p1, p2 = (game.action_to_bits(int(rng.integers(6)), first) for first in (True, False))
            states.append(game.step_n_frames(p1, p2, 4))
        assert_encoded_alike(states, delay)
    expected = FootsiesEncoder(0).encode(states[-1])["p2"]
    np.testing.assert_array_equal(game.get_encoded_state().player2_encoding, expected)


def test_the_encoders_agree_on_arbitrary_states():
    rng = np.random.default_rng(0)

    def player():
        values = {"guard_health": int(rng.integers(4))}
        values["current_action_id"] = int(rng.choice(list(Move)))
        for field in footsies_service_pb2.PlayerState.DESCRIPTOR.fields:
            drawn = {
                field.TYPE_BOOL: bool(rng.integers(2)),
                field.TYPE_FLOAT: rng.normal(0, 3),
                field.TYPE_INT64: int(rng.integers(-60, 60)),
            }[field.type]
            values.setdefault(field.name, [drawn] if field.name == "input_buffer" else drawn)
        return values

    states = [
        footsies_service_pb2.GameState(player1=player(), player2=player()) for _ in range(500)
    ]
    assert_encoded_alike(states, 3)


class AttachedEnv(FootsiesEnv):
    def _prepare_and_start_game_server(self):
        """RLlib would download the game here."""


@pytest.mark.parametrize(("skip", "delay"), [(4, 16), (2, 0)])
def test_their_env_and_ours_agree_step_for_step(port, skip, delay):
    options = {"frame_skip": skip, "observation_delay": delay, "reward_guard_break": True}
    options["max_t"] = 400 // skip
    theirs = AttachedEnv({"host": "127.0.0.1", **options}, port)
    envs = vecenv.make("mock:footsies", seed=0, autoreset="disabled", game_kwargs=options)
    endings = set()
    with contextlib.closing(envs):
        for _ in range(12):
            # RLlib lets a charge run on into the next episode, and we do not.
            theirs.special_charge_queue = {"p1": -1, "p2": -1}
            batch, (obs, _) = envs.reset(), theirs.reset()
            np.testing.assert_array_equal(batch.obs[0], [obs["p1"], obs["p2"]])
            while not batch.done[0]:
                actions = envs.sample_actions()
                batch = envs.step(actions)
                by_agent = dict(zip(("p1", "p2"), actions[0].tolist(), strict=True))
                obs, rewards, terminated, truncated, _ = theirs.step(by_agent)
                np.testing.assert_array_equal(batch.obs[0], [obs["p1"], obs["p2"]])
                assert batch.rewards[0].tolist() == pytest.approx([rewards["p1"], rewards["p2"]])
                assert batch.terminated[0].all() == terminated["__all__"]
                assert batch.done[0] == (terminated["__all__"] or truncated["__all__"])
            endings.add(terminated["__all__"])
    assert endings == {True, False}
