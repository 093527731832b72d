# The paper's four, on shared nuisances.
defaults: [pi, ra, iptw, orthogen]
