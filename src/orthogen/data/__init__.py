"""A `Cohort` of patients as packed rows, and the histories that networks read of it."""
