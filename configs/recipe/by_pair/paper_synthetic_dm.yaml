# @package _global_
backbone:
  steps: 150
