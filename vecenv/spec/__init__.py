"""What a game declares, and the values that fit it. Nothing here knows of processes."""

from vecenv.spec.groups import GroupSpec, Spec  # noqa: F401 - first-release pickles look here
