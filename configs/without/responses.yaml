# @package _global_
label: responses
encoder:
  responses: false
