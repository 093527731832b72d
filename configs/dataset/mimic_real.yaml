defaults:
  - /schema/mimic_real@_here_
