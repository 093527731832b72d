# @package _global_
# Changes nothing: every group's default is tuned.
