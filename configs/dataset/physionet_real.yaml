defaults:
  - /schema/physionet_real@_here_
