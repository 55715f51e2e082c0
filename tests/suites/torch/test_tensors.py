"""`device=` and `batch.to`: the values of the numpy path, as tensors that are the caller's own."""

import io
import pickle
import random

import games
import numpy as np
import pytest
import random_play
import seen
import torch
from gymnasium import spaces
from tensors import arrays, batch_of_arrays, on_each_device, rollout_of_arrays

import vecenv
from vecenv.faults import Inject
from vecenv.rollout import Collector, Normaliser, gae, writers
from vecenv.spec.nested import map_arrays
from vecenv.table import blocks

pytestmark = on_each_device
WAYS = [{}, {"overlap": True}, {"first_ready": True}]


def through(device, policy):
    """A policy of arrays, as one of tensors."""

    def on_device(batch):
        answer = policy(batch_of_arrays(batch, device))
        return map_arrays(lambda array: torch.as_tensor(array, device=device), answer)

    return on_device


@pytest.mark.parametrize("topic", ["calls", "standbys", "padded_agents", "padded_envs", "resume"])
def test_any_batch_holds_the_same_values_on_a_device(device, topic, monkeypatch):
    checked = []

    def contents(batch):
        moved = seen.contents(batch_of_arrays(batch.to(device), device))
        checked.append(moved == seen.contents(batch))

    monkeypatch.setattr(random_play, "contents", contents)
    for case in range(12):
        random_play.events(topic, case)
    assert len(checked) > 100 and all(checked)


@pytest.mark.parametrize("case", range(72))
def test_rollouts_and_advantages_of_random_games_are_those_of_arrays(device, case, monkeypatch):
    if case % 2:  # or else nothing is written before the end
        monkeypatch.setattr(writers, "_MOST_WAITING_BYTES", {"cpu": 200, "other": 200})
    if case % 5 == 0:
        monkeypatch.setattr(blocks, "SMALLEST_BYTES", 2**40)
    runs = []
    for chosen in (None, device):
        loop, rng = random_play.Loop(case, random.Random(case)), np.random.default_rng(case)
        with loop.make() as envs:
            policy = through(device, loop.act) if chosen else loop.act
            way = WAYS[case // 3 % 3]
            collector = Collector(envs, policy, on_reset=loop.on_reset, device=chosen, **way)
            for steps in (4, 1, 7):
                rollout = collector.collect(steps)
                values, final = rng.normal(size=(2, *rollout.rewards.shape)).round(case % 2)
                results = gae(rollout, values, values[0] + 1, final, gamma=0.5, lam=0.75)
                if chosen:
                    rollout, results = rollout_of_arrays(rollout, device), arrays(results, device)
                loop.events += [seen.rollout_contents(rollout), seen.plain(results)]
        runs.append([loop.events, loop.resets])
    assert runs[0] == runs[1]


class Wide(vecenv.Game):
    """Shows dtypes that torch can do little with."""

    SPACE = spaces.Dict({kind: spaces.Box(0, 9, (2,), kind) for kind in ("u2", "u8", "f2")})
    spec = vecenv.GameSpec("ab", SPACE, spaces.Discrete(2), max_episode_steps=3)

    def reset(self, seed, options):
        return self.step([0, 0])

    def step(self, actions):
        obs = [dict.fromkeys(self.SPACE, ((action or 0) + 1, 7)) for action in actions]
        return vecenv.Timestep(obs, acting=[True, False])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("game", "settings"),
    [
        (games.Letters, {}),
        (games.Mirror, {"copy": False}),
        (games.Unlike, {"pad": True}),
        (Wide, {}),
        (games.Counter, {"workers": None, "standby": 1}),
        (games.Counter, {"workers": 2, "transforms": [Inject("crash", step=2, episode=1)]}),
    ],
)
def test_unusual_games_and_settings_give_the_same_rollouts(device, game, settings, way):
    runs = []
    for chosen in (None, device):
        with vecenv.make(game, 2, **{"workers": 0, "seed": 0, **settings}) as envs:
            policy = (lambda batch: batch.obs) if game is games.Mirror else seen.Policy(envs)
            policy = through(device, policy) if chosen and game is not games.Mirror else policy
            rollout = Collector(envs, policy, device=chosen, **way).collect(5)
        runs.append(
            seen.rollout_contents(rollout_of_arrays(rollout, device) if chosen else rollout)
        )
    assert runs[0] == runs[1]


def first_legal(batch):
    return (batch.avail_actions * 1).argmax(-1)


def battles(count=4, **settings):
    return vecenv.make("mock:battle", count, **{"workers": 0, "seed": 0, **settings})


@pytest.mark.parametrize("way", WAYS)
def test_a_policy_may_edit_its_batch_and_reuse_its_answer(device, way):
    answer = torch.zeros(4, 3, dtype=torch.int64, device=device)

    def careless(batch):
        own = answer[: len(batch)].copy_(first_legal(batch))
        for tensor in (batch.obs, batch.state, batch.avail_actions, batch.rewards, batch.done):
            tensor.zero_()
        return own, {"again": own}

    with battles() as envs, battles() as twin:
        rollout = Collector(envs, careless, device=device, **way).collect(40)
        expected = Collector(twin, lambda b: (first_legal(b), {"again": first_legal(b)})).collect(
            40
        )
    assert expected.done.any()
    got = seen.rollout_contents(rollout_of_arrays(rollout, device))
    assert got == seen.rollout_contents(expected)


def test_batches_and_rollouts_never_change_and_outlive_their_runner(device):
    kept = []

    def policy(batch):
        kept.append(batch)
        return envs.sample_actions(batch)

    with battles(workers=2) as envs:
        collector = Collector(envs, policy, device=device)
        rollout = collector.collect(9)
        state = rollout.state.clone()
        for _ in range(3):
            collector.collect(9)
        last = envs.step(envs.sample_actions())
    assert torch.equal(rollout.state, state)
    assert torch.equal(torch.stack([batch.state for batch in kept[:9]]), state)
    assert np.array_equal(arrays(last.to(device).obs, device), last.obs)


def test_each_field_is_a_tensor_of_its_own_that_can_be_saved(device):
    with battles() as envs:
        envs.reset()
        batch = envs.step(envs.sample_actions()).to(device)
        rollout = Collector(envs, first_legal, device=device).collect(3)
    assert batch.rewards.untyped_storage().nbytes() == batch.rewards.nbytes
    torch.save([batch.obs, batch.done, rollout.obs, rollout.done], io.BytesIO())
    assert torch.equal(pickle.loads(pickle.dumps(batch)).state, batch.state)
    assert torch.equal(pickle.loads(pickle.dumps(rollout)).final_obs, rollout.final_obs)
    assert torch.equal(batch.to("cpu").state, batch.state.cpu())


@pytest.mark.parametrize("pad", [False, True])
def test_what_the_caller_has_edited_is_what_moves(device, pad):
    with vecenv.make(games.Unlike if pad else games.Counter, 2, workers=0, pad=pad) as envs:
        envs.reset()
        batch = envs.step(envs.sample_actions())
    batch.obs[0], batch.rewards[1], batch.final_alive[:], batch.state = 5, 6, True, np.ones(2)
    moved = batch.to(device)
    for name in ("obs", "rewards", "final_alive", "state"):
        expected = getattr(batch, name).copy()
        getattr(batch, name)[...] = 0
        assert np.array_equal(arrays(getattr(moved, name), device), expected)


def test_a_field_that_was_replaced_by_another_or_by_none_moves_as_that(device):
    with battles() as envs:
        batch = envs.reset()
    batch.state, batch.terminated = None, batch.alive
    moved = batch.to(device)
    assert moved.state is None and moved.terminated.all()


def test_a_rollout_of_inference_mode_can_be_used_outside_it(device):
    runs = []
    for is_on in (False, True):
        with battles() as envs, torch.inference_mode(is_on):
            rollout = Collector(envs, first_legal, device=device).collect(40)
        frames = rollout.obs, rollout.last_obs, rollout.final_obs
        runs.append(gae(pickle.loads(pickle.dumps(rollout)), *[each.mean(-1) for each in frames]))
    torch.testing.assert_close(*runs)


def test_minibatches_take_text_and_any_dtype_by_an_index_on_the_device(device):
    def policy(batch):
        return envs.sample_actions(batch), {"who": ["a", "b"], "n": np.array([1, 2], np.uint16)}

    with vecenv.make(Wide, 2, workers=0) as envs:
        rollout = Collector(envs, policy, device=device).collect(4)
    weight = torch.ones(4, 2, device=device, requires_grad=True)
    (part,) = rollout.minibatches(1, weight=weight)
    kept = arrays(part["extras"], device)
    assert kept["n"].dtype == np.uint16 and part["weight"].requires_grad
    assert sorted(zip(kept["who"], kept["n"], strict=True)) == [("a", 1)] * 4 + [("b", 2)] * 4


def test_extras_are_kept_as_without_a_device(device):
    weight = torch.ones((), device=device, requires_grad=True)

    def policy(batch):
        rows = torch.ones(len(batch), device=device)
        extras = {"grad": rows * weight, "short": rows.bfloat16(), "list": [0.5] * len(batch)}
        return first_legal(batch), extras | {"name": ["x"] * len(batch), "none": None}

    with battles() as envs:
        runs = [Collector(envs, policy, device=chosen).collect(2) for chosen in (None, device)]
    assert seen.plain(runs[0].extras) == seen.plain(arrays(runs[1].extras, device))


def test_only_the_actions_become_arrays(device, monkeypatch):
    def policy(batch):
        return first_legal(batch), {"memory": torch.ones(len(batch), 5, device=device)}

    fetched, to_numpy = [], torch.Tensor.numpy
    with battles() as envs:
        collector = Collector(envs, policy, device=device)
        collector.collect(2)
        monkeypatch.setattr(torch.Tensor, "numpy", lambda t: fetched.append(t) or to_numpy(t))
        rollout = collector.collect(5)
        gae(rollout, rollout.rewards, rollout.rewards[0], rollout.rewards)
        list(rollout.minibatches(2))
    assert [tuple(each.shape) for each in fetched if each.numel()] == [(4, 3)] * 5


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        (lambda a, t: (a, {"v": a[:1]}), vecenv.ConfigError, r"extras\['v'\] has shape \(1, 3\)"),
        (lambda a, t: (a, {"v": a * 0.5 if t else a}), vecenv.ConfigError, "extras changed"),
        (lambda a, t: a[:2], vecenv.ActionError, r"has shape \(2, 3\)"),
        (lambda a, t: a + 99, vecenv.ActionError, "is outside"),
    ],
)
def test_a_wrong_answer_is_named_and_the_next_rollout_works(device, answer, error, message):
    calls = []

    def policy(batch):
        calls.append(first_legal(batch))
        return answer(calls[-1], len(calls) - 1) if is_wrong else calls[-1]

    with battles() as envs:
        collector, is_wrong = Collector(envs, policy, device=device), True
        with pytest.raises(error, match=message):
            collector.collect(3)
        is_wrong = False
        assert collector.collect(3).first[0].all()


@pytest.mark.parametrize("name", ["gpu", "cuda:99", 1.5, True])
def test_a_device_that_cannot_be_had_is_refused(device, name):
    with battles() as envs:
        for use in (envs.reset().to, lambda name: Collector(envs, first_legal, device=name)):
            with pytest.raises(vecenv.ConfigError, match="device"):
                use(name)


@pytest.mark.parametrize("way", WAYS[:2])
def test_a_compiled_policy_is_traced_whole_and_once(device, way):
    graphs = []

    def policy(batch):
        scores = batch.obs[..., :9] + batch.state.sum() + batch.acting[..., None]
        return scores.masked_fill(~batch.avail_actions, -1e9).argmax(-1), {"done": batch.done}

    torch.compiler.reset()
    compiled = torch.compile(policy, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    with battles() as envs, battles() as twin:
        rollout = Collector(envs, compiled, device=device, **way).collect(60)
        expected = Collector(twin, policy, device=device, **way).collect(60)
    assert rollout.done.any() and torch.equal(rollout.actions, expected.actions)
    assert len(graphs) == 1


@pytest.mark.parametrize("pad", [False, True])
def test_a_compiled_policy_may_read_groups_and_use_a_normaliser(device, pad):
    scale = Normaliser()

    def policy(batch):
        scale.update(batch.rewards)
        seen = {name: scale(group.obs, group.obs > 0) for name, group in batch.groups.items()}
        extras = {"seen": seen, "env": batch.env_ids, "final": batch.final_alive}
        return {name: first_legal(group) + 1 for name, group in batch.groups.items()}, extras

    torch.compiler.reset()
    runs = []
    for chosen in (policy, torch.compile(policy, backend="aot_eager")):
        scale.load_state_dict(Normaliser().state_dict())
        with vecenv.make(games.Unlike, 2, workers=0, pad=pad) as envs:
            runs.append(Collector(envs, chosen, device=device).collect(6).extras)
    torch.testing.assert_close(*runs)


@pytest.mark.parametrize("first_ready", [False, True])
def test_evaluations_and_tournaments_come_out_the_same(device, first_ready):
    def run(chosen):
        def last_legal(batch):
            assert torch.is_tensor(batch.obs) == bool(chosen)
            masks = batch.avail_actions * 1
            return masks.cumsum(-1).argmax(-1)

        way = {"seed": 1, "device": chosen, "first_ready": first_ready}
        with battles() as envs, vecenv.make(games.Turns, 3, workers=0) as duels:
            policies = {"first": first_legal, "last": last_legal}
            standings = vecenv.tournament(duels, policies, 4, **way)
            return vecenv.evaluate(envs, last_legal, 6, **way), standings

    np.testing.assert_equal(run(device), run(None))


def test_a_lineup_keeps_its_learners_extras_on_the_device(device):
    runs = []
    for chosen in (None, device):
        with battles() as envs:
            policies = {"own": lambda b: (first_legal(b), {"seen": b.state}), "old": first_legal}
            lineup = vecenv.Lineup(envs, policies, "own")
            lineup.assign("old")
            lineup.assign(["own", "old", "own"], [1, 2])
            runs.append(Collector(envs, lineup, device=chosen).collect(30))
    assert seen.rollout_contents(runs[0]) == seen.rollout_contents(
        rollout_of_arrays(runs[1], device)
    )


@pytest.mark.parametrize("length", [None, 3])
def test_groups_and_seeded_minibatches_are_those_of_arrays(device, length):
    def run(chosen):
        with vecenv.make(games.Unlike, 3, workers=0, seed=0) as envs:
            rollout = Collector(envs, envs.sample_actions, device=chosen).collect(6)
        values = {name: group.obs.sum(-1) for name, group in rollout.groups.items()}
        last = {name: group.last_obs.sum(-1) for name, group in rollout.groups.items()}
        final = {n: group.final_obs[rollout.done].sum(-1) for n, group in rollout.groups.items()}
        results = gae(rollout, values, last, final, gamma=0.5, lam=0.5)
        dealt = rollout.minibatches(4, length, seed=3, results=results, plain=np.ones((6, 3)))
        return (*dealt, *[(group.rewards, group.actions) for group in rollout.groups.values()])

    assert seen.plain(arrays(run(device), device)) == seen.plain(run(None))


def test_unseeded_minibatches_follow_the_seed_of_torch(device):
    def order(seed):
        torch.manual_seed(seed)
        return [
            each["n"].tolist() for each in rollout.minibatches(3, n=np.arange(20).reshape(5, 4))
        ]

    with battles() as envs:
        rollout = Collector(envs, first_legal, device=device).collect(5)
    assert order(1) == order(1) != order(2)
    assert sorted(np.concatenate(order(1))) == list(range(20))


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_normaliser_gives_for_tensors_what_it_gives_for_arrays(device, shape):
    rng, plain, own = np.random.default_rng(0), Normaliser(shape, clip=1), Normaliser(shape, clip=1)
    for turn in range(4):
        values, present = rng.normal(5, 3, (6, 2, *shape)).astype("f4"), rng.random((6, 2)) < 0.7
        tensor = torch.tensor(values, device=device, requires_grad=True)
        if turn == 3:
            plain.mean, own.mean = plain.mean + 1, own.mean + 1
        got = arrays((own(tensor, present), own.restore(tensor)), device)
        np.testing.assert_allclose(got, (plain(values, present), plain.restore(values)), 1e-6)
        assert got[0].dtype == got[1].dtype == np.float32
        plain.update(values, present)
        with torch.inference_mode():
            own.update(tensor, torch.tensor(present, device=device))
    np.testing.assert_allclose([own.mean, own.variance], [plain.mean, plain.variance], 1e-12)
    with pytest.raises(vecenv.ConfigError, match="must be finite"):
        own.update(tensor / 0)
    assert pickle.loads(pickle.dumps(own)).count == plain.count
