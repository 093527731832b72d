"""The benchmark data sets, with their oracles."""
