defaults:
  - joblib

n_jobs: 0  # chosen from the cores, the GPUs and `device`
batch_size: 1
