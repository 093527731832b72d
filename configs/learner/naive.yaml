naive:
  _target_: orthogen.learning.weights.Naive
