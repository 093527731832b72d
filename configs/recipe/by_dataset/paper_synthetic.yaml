# @package _global_
encoder:
  context_noise: 0
