"""Puts irregular records on an even grid, so that none informs a decision that came before it."""
