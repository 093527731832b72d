gnet:
  _target_: orthogen.learning.gnet.GNet
