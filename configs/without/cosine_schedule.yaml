# @package _global_
label: cosine_schedule
backbone:
  schedule: linear
  steps: 100
  beta_end: 0.02
  denoiser: hyper
  width: 20
  embedding: 16
  repeats: 2
