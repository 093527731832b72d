name: orthogen
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - -r requirements.txt
      - -e .
