iptw:
  _target_: orthogen.learning.weights.InverseWeighted
