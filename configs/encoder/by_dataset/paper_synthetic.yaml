context_noise: 0
