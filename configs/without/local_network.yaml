# @package _global_
label: local_network
encoder:
  local_width: 0
