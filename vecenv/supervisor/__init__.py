"""Run game binaries so that they are found, watched, restarted and never left behind."""
