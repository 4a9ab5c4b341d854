# Needs only Python 3.10+ and make. Each target installs what it uses into .venv.
PYTHON ?= python3
PYTEST_ARGS ?=

BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
INSTALL := $(BIN)/uv pip install --quiet --python .venv --constraints constraints.txt \
	--build-constraints constraints.txt
COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate

# A sourced ROS 2 would put its own rclpy and libraries in front of the wheels in .venv.
ifdef AMENT_PREFIX_PATH
unexport AMENT_PREFIX_PATH LD_LIBRARY_PATH PYTHONPATH RMW_IMPLEMENTATION ROS_DISTRO
endif
# The wheels set their library path only while this is unset.
unexport _ROS_WHEELS_BOOTSTRAP_COMPLETE
# uv installs no bytecode, so without a cache every node would compile its libraries anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench demo test test-slow lint format manual dev constraints

demo: .venv/.runtime
	$(BIN)/rigsync demo --out demo

test: dev
	$(PYTEST) -m 'not slow' $(PYTEST_ARGS)

test-slow: dev
	$(PYTEST) -m slow $(PYTEST_ARGS)

# CASES picks some by name. See docs/performance.md.
bench: dev
	$(BIN)/python bench/run.py $(CASES)

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff check --quiet --select B018 --ignore-noqa src
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# A link that leads nowhere is an error.
manual: .venv/.runtime
	$(INSTALL) --group manual
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site

dev: .venv/.dev

# Keeps the pins that still fit. UPGRADE=--upgrade moves them all.
constraints: | $(BIN)/uv
	$(COMPILE) $(UPGRADE) pyproject.toml --extra ros --group dev --group manual --universal \
		--python-version 3.10 --output-file constraints.txt
	$(COMPILE) $(UPGRADE) pyproject.toml --constraints .ci/rig-limits.txt --python-version 3.12 \
		--extra dynamixel --extra feetech --extra realsense --extra web \
		--python-platform x86_64-manylinux_2_39 --output-file constraints-jazzy.txt
	$(COMPILE) $(UPGRADE) pyproject.toml --constraints .ci/rig-limits.txt --python-version 3.10 \
		--extra dynamixel --extra feetech --extra realsense --extra web \
		--python-platform x86_64-manylinux_2_35 --output-file constraints-humble.txt
	$(COMPILE) $(UPGRADE) .ci/jazzy-apt.txt --constraints constraints-jazzy.txt --python-version 3.12 \
		--python-platform x86_64-manylinux_2_39 --output-file .ci/pins/jazzy.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and \
		"rigsync needs Python 3.10 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv

.venv/.runtime: pyproject.toml setup.py constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[ros,web]'
	@touch $@

.venv/.dev: .venv/.runtime
	$(INSTALL) --group dev
	@touch $@
