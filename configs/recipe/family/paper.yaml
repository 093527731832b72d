# @package _global_
method:
  folds: 1
  location_scale: false
  warm_start: false
  draws: 16
  pool: 64
  validation_draws: 8
  redraw: false  # true restores the paper's independent draws in every epoch
  propensity_floor: 0.03
  ratio_cap: 20
  score_floor: null
  self_normalise: false
  skip_unweighted: false
