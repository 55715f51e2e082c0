"""A module for each runner, with generators that drive it.

A generator takes a `Workload` and its settings, and yields `(envs, steps, arrays)` for each batch:
how many envs it covers, how many of them stepped, and a dict with `obs`, `rewards`, `done` and,
where the game has them and the runner can deliver them, `masks` and `state`.
"""
