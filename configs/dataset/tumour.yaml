defaults:
  - /schema/tumour@_here_
