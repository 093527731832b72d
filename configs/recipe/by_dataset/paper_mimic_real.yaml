# @package _global_
dataset:
  fill: whole_frame
