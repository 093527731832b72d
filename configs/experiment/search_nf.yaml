# @package _global_
# Table 6, flows: 2,592 candidates x 5 replicates.
defaults:
  - override /recipe: paper
  - override /backbone: nf

task: search
record: results/studies/search
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone.width: 20,32,64
      backbone.bins: 5,10,15,20
      trainer.learning_rate: 3e-4,1e-3
      trainer.batch_size: 32,64
      trainer.weight_decay: 0,1e-4
      encoder.context_noise: 0,0.01,0.05
      backbone.outcome_noise: 0,0.01,0.05
      trainer.epochs: 30,50,100
      seed: 0,1,2,3,4
