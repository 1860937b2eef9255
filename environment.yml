# conda env create -f environment.yml, from the project's folder. conda-forge supplies Python and
# make; pip installs the tested set of packages, as Meta-World pins its own MuJoCo.
name: nbsrc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - -c constraints.txt
      - -e .[dev]
