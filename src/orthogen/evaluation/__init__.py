"""Metrics, diagnostics and intervals."""
