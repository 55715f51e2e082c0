"""A mock of the Footsies game's server."""
