# @package _global_
label: location_scale
method:
  location_scale: false
