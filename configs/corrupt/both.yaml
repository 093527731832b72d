defaults: [outcome, propensity]
