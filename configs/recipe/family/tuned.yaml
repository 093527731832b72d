# @package _global_
# The defaults of MethodSettings and of each backbone's settings.
