"""A two-player ViZDoom duel, as an example of a game that is a pair of separate programs.

    python examples/doom_duel.py

Needs vizdoom, whose host listens on all interfaces. Its library launches the programs, and vecenv
watches them without being asked. What is left to the game is to keep its two players in step.
"""

import contextlib
import shlex
import tempfile
import threading
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from pathlib import Path

import numpy as np
import psutil
import vizdoom
from gymnasium.spaces import Box, Discrete

import vecenv
from vecenv.supervisor import reserve_port

BUTTONS = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]  # wait, left, right, fire
TICS_PER_STEP = 4
# The dead come back after two seconds, by when no rocket is left in the air. Without -netmode 1
# the guest sets its clock by when packets arrive, so that a seed does not repeat.
RULES = "-netmode 1 -deathmatch +sv_forcerespawn 1 +viz_respawn_delay 2 +sv_spawnfarthest 1"
# The program would write to the working folder, and take over the terminal.
LAUNCHER = '#!/bin/sh\ncd "${{0%/*}}" && exec {} "$@" </dev/null >/dev/null 2>&1\n'


class DoomDuel(vecenv.Game):
    """Rockets across a pit. The first death ends the episode, and the survivor wins."""

    spec = vecenv.GameSpec(
        ["host", "guest"],
        Box(0, 255, (120, 160), np.uint8),
        Discrete(len(BUTTONS)),
        max_episode_steps=200,
        family="duel",
    )

    def __init__(self):
        self.players = []
        self.settings_path = None

    def reset(self, seed, options):
        if seed is not None or not self.players:  # a network game takes a seed only at its launch
            self.launch(seed or 0)
        # Both die and come back. `new_episode` would run many tics in one call: see `tic`.
        for player in self.players:
            player.send_game_command("kill")
        while not self.dead().all():
            self.tic()
        while self.dead().any():
            self.tic()
        return vecenv.Timestep(self.screens())

    def step(self, actions):
        for _ in range(TICS_PER_STEP):
            self.tic(actions)
        dead = self.dead()
        return vecenv.Timestep(self.screens(), rewards=dead[::-1] - dead, terminated=dead.any())

    def close(self):
        self.kill_programs()  # the library would wait for ever for one that hangs
        while self.players:
            self.players.pop().close()

    def screens(self):
        return [player.get_state().screen_buffer for player in self.players]

    def dead(self):
        return np.array([player.is_player_dead() for player in self.players], int)

    def tic(self, actions=(0, 0)):
        """Given several tics, one player gets ahead, and the match hangs or does not repeat."""
        self.both(lambda player, seat: player.make_action(BUTTONS[actions[seat]]))

    def both(self, call):
        """Each player waits for the other, so call both at once. If one fails, end the match."""
        calls = [in_background(call, player, seat) for seat, player in enumerate(self.players)]
        try:
            while True:
                done, waiting = wait(calls, timeout=0.5, return_when=FIRST_EXCEPTION)
                for finished in done:
                    finished.result()
                if not waiting:
                    return
                # The library never returns if its program died while holding their shared lock.
                if all(player.is_running() for player in self.players) and len(self.programs()) < 2:
                    raise ChildProcessError("a ViZDoom program has ended")
        except BaseException:
            self.kill_programs()
            wait(calls, timeout=1)  # a player that is still stuck cannot be closed
            self.players = [p for p, c in zip(self.players, calls, strict=True) if c.done()]
            self.close()
            raise

    def launch(self, seed):
        self.close()
        with reserve_port() as port, tempfile.TemporaryDirectory() as folder:
            launcher = Path(folder, "vizdoom")
            launcher.write_text(LAUNCHER.format(shlex.quote(f"{vizdoom.root_path}/vizdoom")))
            launcher.chmod(0o700)
            Path(folder, "_vizdoom").mkdir()  # or the two would race to make it
            roles = [f"-host 2 -port {port} {RULES}", f"-join 127.0.0.1:{port}"]
            self.settings_path = f"{folder}/settings.ini"
            self.players = [new_player(launcher, self.settings_path, role, seed) for role in roles]
            self.both(lambda player, seat: player.init())
        # Both sides have the shared memory open by now. Without a name, it outlives neither.
        for player in self.players:
            for path in Path("/dev/shm").glob(f"ViZDoom*{player.get_instance_id()}"):
                path.unlink()

    def programs(self):
        """The library tells no pids, but only this match's programs name its settings file."""
        found = []
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                if self.settings_path in child.cmdline():
                    found.append(child)
        return found

    def kill_programs(self):
        for program in self.programs():
            with contextlib.suppress(psutil.Error):
                program.kill()


def in_background(function, *args):
    """Unlike an executor's, this thread cannot keep the process from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def new_player(launcher, settings_path, role, seed):
    player = vizdoom.DoomGame()
    player.load_config(f"{vizdoom.scenarios_path}/multi_duel.cfg")
    player.set_vizdoom_path(str(launcher))
    player.set_doom_config_path(settings_path)
    player.set_window_visible(False)
    player.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
    player.set_screen_format(vizdoom.ScreenFormat.GRAY8)
    player.set_seed(seed % 2**32)
    player.add_game_args(role)
    return player


if __name__ == "__main__":
    with vecenv.make(DoomDuel, num_envs=2, seed=0) as envs:
        envs.reset()
        for _ in range(500):
            envs.step(envs.sample_actions())
        print(envs.stats.summary())
