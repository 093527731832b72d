# @package _global_
label: soap
trainer:
  optimizer: adamw
