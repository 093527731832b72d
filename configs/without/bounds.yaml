# @package _global_
label: bounds
method:
  score_floor: null
trainer:
  gradient_clip: 0
