# One job per GPU, or per core without one.
defaults:
  - joblib

n_jobs: ${workers:}
batch_size: 1
