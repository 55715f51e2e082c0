"""From a game's name or factory to a `Game`."""
