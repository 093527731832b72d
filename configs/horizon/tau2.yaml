# @package _global_
tau: 2
