"""An episode is its seed, its options and its actions: keeps those, and plays them again."""
