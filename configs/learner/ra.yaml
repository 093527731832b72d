ra:
  _target_: orthogen.learning.weights.RegressionAdjusted
