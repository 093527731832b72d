# @package _global_
# The risks' bias as both nuisance errors shrink.
defaults:
  - override /learner: [ra, iptw, orthogen]

task: bias
record: results/studies/bias
