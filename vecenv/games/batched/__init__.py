"""Makes batched games of every kind fit the stepper, and the users of single games."""
