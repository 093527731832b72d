# @package _global_
tau: 3
