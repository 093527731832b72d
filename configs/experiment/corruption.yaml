# @package _global_
# Does OrthoGen repair a wrong nuisance?
defaults:
  - override /learner: all

record: results/studies/corruption
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      corrupt: outcome,propensity,both
      backbone: nf,dm
      seed: 0,1,2
