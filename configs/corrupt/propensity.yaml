propensity: 0.5
