defaults:
  - /schema/nf@_here_
