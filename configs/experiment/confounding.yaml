# @package _global_
# Each learner's error against the strength of confounding.
defaults:
  - override /learner: [pi, iptw, orthogen, gnet]
  - override /horizon: tau5

dataset:
  train: 1000
  validation: ${fifth:${dataset.train}}
  test: 500
record: results/studies/confounding
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      dataset: synthetic,survival
      dataset.confounding: 0,1,2,4
