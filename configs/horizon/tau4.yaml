# @package _global_
tau: 4
