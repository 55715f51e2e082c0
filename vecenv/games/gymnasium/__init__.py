"""Gymnasium's games."""
