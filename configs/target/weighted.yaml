# A generator for each learner, fitted to its weighted risk.
_target_: orthogen.learning.target.TargetModule
encoder: {}
trainer: {}
