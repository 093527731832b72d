# @package _global_
# Each learner's error against the number of training patients.
defaults:
  - override /learner: [pi, iptw, orthogen, gnet]
  - override /horizon: tau5

dataset:
  validation: ${fifth:${dataset.train}}
  test: 500
record: results/studies/patients
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      dataset: synthetic,survival
      dataset.train: 100,300,1000,3000
