pi:
  _target_: orthogen.learning.weights.PlugIn
