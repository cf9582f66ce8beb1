# conda env create --file environment.yml
# The dependencies are those of pyproject.toml, at the versions of constraints.txt.
name: traceeval
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.14
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .
