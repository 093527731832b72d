# @package _global_
# The paper's recipe with a schedule that reaches noise: alpha-bar ends at 0.0004, not 0.22.
defaults:
  - override /recipe: paper
  - override /backbone: dm
  - override /learner: all

backbone:
  beta_end: 0.1
record: results/studies/schedule
