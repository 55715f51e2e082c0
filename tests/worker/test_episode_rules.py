"""The rule of presence, line by line, as the caller sees it."""

import pytest
from gymnasium import spaces

import vecenv

ABSENT, LEFT, DEAD, ALIVE = range(4)
# `alive` and `flagged` are what the game says. If the step `counts`, the agent gets its reward and
# flags. If it is not `shown`, it sees zeros.
# fmt: off
PRESENCE = (
    # was    alive  flagged becomes counts shown
    (ABSENT, False, False,  ABSENT, False, False),
    (ABSENT, False, True,   ABSENT, False, False),
    (ABSENT, True,  False,  ALIVE,  True,  True),
    (ABSENT, True,  True,   LEFT,   True,  True),
    (LEFT,   False, False,  ABSENT, False, False),
    (LEFT,   False, True,   LEFT,   False, False),
    (LEFT,   True,  False,  ALIVE,  True,  True),
    (LEFT,   True,  True,   LEFT,   False, False),
    (DEAD,   False, False,  DEAD,   True,  False),
    (DEAD,   False, True,   LEFT,   True,  False),
    (DEAD,   True,  False,  ALIVE,  True,  True),
    (DEAD,   True,  True,   LEFT,   True,  True),
    (ALIVE,  False, False,  DEAD,   True,  True),
    (ALIVE,  False, True,   LEFT,   True,  True),
    (ALIVE,  True,  False,  ALIVE,  True,  True),
    (ALIVE,  True,  True,   LEFT,   True,  True),
)
# fmt: on
# What a game says of an agent, as (alive, flagged) from the reset on, to bring it to each presence.
WAY_TO = {
    ABSENT: [(False, False)],
    LEFT: [(True, False), (True, True)],
    DEAD: [(True, False), (False, False)],
    ALIVE: [(True, False)],
}


class Scripted(vecenv.Game):
    """The first agent follows the script. The second keeps the episode going until it is over."""

    spec = vecenv.GameSpec("ab", spaces.Box(0, 9, (1,)), spaces.Discrete(2))

    def __init__(self, script):
        self.script = script

    def reset(self, seed, options):
        self.lines = iter(self.script)
        return self.step(None)

    def step(self, actions):
        self.actions = actions
        line = next(self.lines, None)
        alive, flagged = line or (False, False)
        return vecenv.Timestep(
            [[7], [7]], 1.0, [flagged, False], alive=[alive, True], done=line is None
        )


@pytest.mark.parametrize(("was", "alive", "flagged", "becomes", "counts", "shown"), PRESENCE)
def test_a_batch_follows_the_table(was, alive, flagged, becomes, counts, shown):
    script = [*WAY_TO[was], (alive, flagged)]
    with vecenv.make(lambda: Scripted(script), workers=0, autoreset="disabled") as envs:
        envs.reset()
        *_, batch, last = [envs.step([[1, 1]]) for _ in script]
        assert envs.get_attr("actions") == [[1 if becomes == ALIVE else None, 1]]
    assert batch.rewards[0, 0] == counts
    assert batch.terminated[0, 0] == (counts and flagged)
    assert batch.obs[0, 0, 0] == 7 * shown
    assert batch.alive[0, 0] == batch.acting[0, 0] == (becomes == ALIVE)
    assert batch.avail_actions[0, 0].tolist() == [True, becomes == ALIVE]
    assert last.done[0] and last.terminated[0, 0] == (becomes in (DEAD, ALIVE))


def test_an_agent_gets_one_flag_and_no_reward_after_it():
    script = [(True, False), (True, False), (True, True), (True, True), (False, True)]
    with vecenv.make(lambda: Scripted(script), workers=0) as envs:
        envs.reset()
        batches = [envs.step([[0, 0]]) for _ in script]
    assert [batch.terminated[0, 0] for batch in batches] == [False, True, False, False, False]
    assert batches[-1].episodes[0].returns == (2.0, 5.0)
