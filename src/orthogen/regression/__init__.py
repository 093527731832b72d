"""Penalised regressions that find their own curves, steps and interactions."""
