"""Whether a fit can be believed: the cohort's audit, overlap, support and calibration."""
