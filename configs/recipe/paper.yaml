# @package _global_
# Appendix G as published. docs/reproduction.md lists what it leaves open.
# Its family chooses the method's settings, and Table 7's by backbone and by data set.
defaults:
  - override /encoder: paper
  - override /trainer: paper
  - override /continuation: stagewise
  - override /recipe/family: paper
