# @package _global_
backbone:
  width: 20
  bins: 10
  bound: 3
  shift: false
