# @package _global_
defaults:
  - override /continuation: stagewise

label: sharing (stagewise)
trainer:  # the rates that suit a network for each stage
  backbone_rate: 4
  correction_rate: 0.1
