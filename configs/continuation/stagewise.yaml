# Algorithm 1: a network for each stage, fitted from the last to the first.
_target_: orthogen.learning.continuation.ContinuationModule
encoder: {}
trainer: {}
