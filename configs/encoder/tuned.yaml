# The defaults of TransformerSettings.
defaults:
  - /schema/transformer@_here_
