# @package _global_
tau: 5
