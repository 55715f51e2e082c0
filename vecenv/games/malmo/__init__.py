"""Project Malmo."""
