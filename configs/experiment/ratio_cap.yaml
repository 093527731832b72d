# @package _global_
# Does the cap on the ratios explain Table 3's distance from the published scores?
defaults:
  - override /recipe: paper
  - override /dataset: physionet_semi
  - override /backbone: dm
  - override /learner: [pi, iptw, orthogen]
  - override /horizon: tau5

record: results/studies/table3
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method.ratio_cap: 20,200,null
      seed: 0,1,2
