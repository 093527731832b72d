defaults:
  - /schema/mimic_semi@_here_
