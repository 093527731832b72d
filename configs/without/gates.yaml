# @package _global_
label: gates
trainer:
  gate_decay: 0
