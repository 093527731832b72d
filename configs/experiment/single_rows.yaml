# @package _global_
# The same replicates as in ratio_cap, with batches of rows drawn one by one.
defaults:
  - override /recipe: paper
  - override /dataset: physionet_semi
  - override /backbone: dm
  - override /learner: [pi, orthogen]
  - override /horizon: tau5

trainer:
  single_rows: true
record: results/studies/table3
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
