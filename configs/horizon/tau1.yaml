# @package _global_
tau: 1
