defaults:
  - /schema/survival@_here_
