# @package _global_
label: cross_fitting
method:
  folds: 1
