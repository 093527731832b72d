"""Fits a study, and answers for patients and for populations."""
