# @package _global_
# The tuned recipe with the paper's diffusion model.
defaults:
  - override /backbone: dm

record: results/studies/ablation
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: synthetic,physionet_semi
      without: nothing,cosine_schedule
