# curves.csv alone.
