#!/bin/sh
# From a machine with only Python 3.11 or later to the UCI digits, clustered on two MPI ranks.
# The environment is .venv, and the data and results are in quickstart/.
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || python3 -m venv .venv
PATH="$PWD/.venv/bin:$PATH"
python -m pip install --quiet --editable '.[mpich,sklearn,report]'
mkdir -p quickstart
cd quickstart

[ -f digits.txt ] || python -c '
import numpy, sklearn.datasets
numpy.savetxt("digits.txt", sklearn.datasets.load_digits().data, "%g")'

set -x
streamkm convert digits.txt digits.zarr
mpiexec -n 2 streamkm cluster digits.zarr -k 10 -o run.zarr
streamkm export run.zarr -o labels.csv --force
streamkm report run.zarr -o report.html --force
