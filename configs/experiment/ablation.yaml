# @package _global_
# The tuned recipe with one change undone at a time.
record: results/studies/ablation
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      dataset: synthetic,physionet_semi
      without: nothing,sharing,cross_fitting,location_scale,local_network,waves,gates,warm_start,soap,bounds
