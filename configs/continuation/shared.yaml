# @package _global_
# One network for every stage, plan and horizon. The targets take the same form.
continuation:
  _target_: orthogen.learning.shared_continuation.SharedContinuationModule
  encoder: {}
  trainer: {}
method:
  shared: true
