# @package _global_
# The tuned recipe with the paper's diffusion model.
defaults:
  - override /backbone: dm

record: results/studies/ablation
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      dataset: synthetic,physionet_semi
      without: nothing,cosine_schedule
