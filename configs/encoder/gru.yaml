defaults:
  - /schema/gru@_here_
