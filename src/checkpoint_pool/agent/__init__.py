"""Compute and login nodes: connecting, mounting, watching and freezing volumes."""
