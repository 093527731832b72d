"""What a fitted model returns: predictions for patients, and estimates for populations."""
