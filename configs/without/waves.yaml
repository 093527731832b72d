# @package _global_
label: waves
encoder:
  frequencies: 0
