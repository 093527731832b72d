"""Trajectories, plans, splits and scaling; reading a user's table."""
