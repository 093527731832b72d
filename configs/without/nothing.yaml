# @package _global_
label: nothing
