defaults:
  - /schema/physionet_semi@_here_
