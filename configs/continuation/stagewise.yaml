# @package _global_
# Algorithm 1: a network for each stage, fitted from the last to the first.
continuation:
  _target_: orthogen.learning.continuation.ContinuationModule
  encoder: {}
  trainer: {}
method:
  shared: false
