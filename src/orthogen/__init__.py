"""Distributions of outcomes under treatment plans, learned from patient histories."""
