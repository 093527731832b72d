"""G-Net (Li et al., 2021), the rival that simulates covariates and outcomes forward one step at a time."""

from orthogen.learning.gnet.method import GNet

__all__ = ["GNet"]
