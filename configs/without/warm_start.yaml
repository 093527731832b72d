# @package _global_
label: warm_start
method:
  warm_start: false
