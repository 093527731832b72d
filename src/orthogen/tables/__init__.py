"""`Panel`: the one path from a user's table to a `Cohort`, for fitting and for prediction."""
