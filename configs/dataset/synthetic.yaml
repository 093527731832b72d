defaults:
  - /schema/synthetic@_here_
