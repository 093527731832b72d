# Appendix G.2.3 and Table 7.
epochs: 100
min_steps: 0
batch_size: 64
single_rows: false  # true draws a batch's rows one by one, at several times the cost
learning_rate: 1e-3
backbone_rate: 1
weight_decay: 1e-4
gate_decay: 0
optimizer: adam
schedule: constant
gradient_clip: 0
warmup: 10
patience: 20
min_delta: 1e-3
ema: 0
target_ema: 0.995
propensity_effort: 1
warm_effort: 1
warm_rate: 1
target_effort: 1
target_rate: 1
correction_rate: 1
