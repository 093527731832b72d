# One model of treatment and of staying observed, for all times.
_target_: orthogen.learning.propensity.PropensityModule
encoder: {}
trainer: {}
