"""The formats of tapes, traces and checkpoints. Nothing here plays a game."""
