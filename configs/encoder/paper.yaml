# Table 5.
defaults:
  - tuned
  - _self_

width: 30
heads: 3
feedforward: 20
dropout: 0.1
readout: 20
local_width: 0
frequencies: 0
responses: false
context_noise: 0.01  # Table 7
