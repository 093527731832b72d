defaults:
  - /schema/dm@_here_
