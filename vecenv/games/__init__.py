"""Brings games in: each module presents one kind of game as a `vecenv.Game`."""
