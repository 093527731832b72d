# @package _global_
backbone:
  schedule: linear
  steps: 100
  beta_end: 0.02
  denoiser: hyper
  width: 20
  embedding: 16
  repeats: 1
  rate: 1
method:
  draws: 64
trainer:
  learning_rate: 3e-4
