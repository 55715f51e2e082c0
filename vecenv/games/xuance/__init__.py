"""Games with xuance's interface."""
