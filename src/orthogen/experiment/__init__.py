"""Hydra wiring, the cache of finished work, and result files."""
