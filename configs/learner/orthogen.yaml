orthogen:
  _target_: orthogen.learning.weights.Orthogonal
