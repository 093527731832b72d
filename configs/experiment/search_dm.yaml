# @package _global_
# Table 6, diffusion: 72 candidates x 5 replicates.
defaults:
  - override /recipe: paper
  - override /backbone: dm

task: search
record: results/studies/search
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone.steps: 50,100,150
      backbone.width: 10,20
      encoder.context_noise: 0,0.01
      trainer.learning_rate: 3e-4,1e-3,5e-3
      trainer.weight_decay: 0,1e-4
      seed: 0,1,2,3,4
