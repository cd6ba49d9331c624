#!/bin/sh
# Sets up .venv if need be, and runs the tests. Any arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || python3 -m venv .venv
if ! cmp -s pyproject.toml .venv/installed.toml; then
    .venv/bin/python -m pip install --quiet 'pip>=25.1'
    .venv/bin/python -m pip install --quiet --editable '.[mpich,sklearn,report,rasterio,delta]' --group dev
    cp pyproject.toml .venv/installed.toml
fi
# Compile once here, and not in every process that the tests start.
.venv/bin/python -m compileall -q streamkm
.venv/bin/python -c 'import streamkm; streamkm.cluster([[0], [1], [3]], [1, 2], init="orthogonal")'
exec .venv/bin/python -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal "$@"
