# @package _global_
# Does the repair reach a plan that the fit was never told of?
defaults:
  - override /learner: [pi, orthogen]
  - override /corrupt: outcome

dataset:
  plan: [0, 0, 1]
  unnamed: true
record: results/studies/corruption
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: nf,dm
      seed: 0,1,2
