# @package _global_
# Error against the number of training patients.
defaults:
  - override /learner: all

record: results/studies/patients
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      dataset.train: 200,500,1250,3000,7500
