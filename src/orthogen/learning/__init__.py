"""Weights, nuisance models, target generators and the one fit routine."""

METHOD_VERSION = 1
"""Raise it when the same settings and data would give other scores: older rows then leave the tables."""
