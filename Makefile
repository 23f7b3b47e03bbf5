# As in .python-version: ONNX Runtime, LiteRT and Ray have no build for 3.15 yet.
ifeq ($(OS),Windows_NT)
PYTHON ?= py -3.14
BIN := .venv/Scripts
else
PYTHON ?= python3.14
BIN := .venv/bin
MAC := $(if $(filter Darwin,$(shell uname -s)),$(shell uname -m)-$(shell sw_vers -productVersion))
endif
ifneq ($(filter x86_64-% arm64-11.% arm64-12.% arm64-13.%,$(MAC)),)
$(error On a Mac, posedrift needs Apple silicon and macOS 14 or later: torch and PyAV have no wheels for others)
endif
RUNTIME := $(if $(findstring GPU 0,$(shell nvidia-smi -L 2>&1 || exit 0)),gpu,cpu)
INSTALL := "$(BIN)/python" -m pip install --no-compile --prefer-binary --constraint constraints.txt
STAMP := "$(BIN)/python" -c "import pathlib, sys; pathlib.Path(sys.argv[1]).touch()"
WORKERS ?= 2
# Python compiles and keeps the few modules that are used. pip would take minutes to compile them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run setup test test-programs lint pytest

run: setup
	"$(BIN)/posedrift" run $(or $(ARGS),demo:webcam --goal open-mouth)

setup: .venv/installed
	"$(BIN)/posedrift" models fetch

test:
	$(MAKE) --no-print-directory --jobs 2 .venv/installed-dev test-programs
	$(MAKE) --no-print-directory setup
	$(MAKE) --no-print-directory --jobs 2 lint pytest

test-programs:
	bash scripts/install_test_programs.sh
	bash scripts/install_mediamtx.sh

lint:
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports"
	"$(BIN)/mypy"

# The workers share the cores, so no library may spin on them.
pytest: export OMP_NUM_THREADS = 1
pytest: export OPENBLAS_NUM_THREADS = 1
pytest: export OPENCV_FOR_THREADS_NUM = 1
pytest: export OMP_WAIT_POLICY = PASSIVE
# glibc's malloc uses huge pages and keeps freed memory, which saves most page faults. Other systems ignore this.
pytest: export GLIBC_TUNABLES = glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=0x40000000:glibc.malloc.trim_threshold=0x40000000
pytest:
	"$(BIN)/pytest" --numprocesses $(WORKERS) --dist loadfile $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable ".[$(RUNTIME)]"
	$(STAMP) $@

# uv unpacks the wheels in parallel. It does not read pip's configuration, so it may fail: pip installs what is missing.
.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) uv
	-"$(BIN)/python" -m uv pip install --system-certs --constraint constraints.txt --requirements pyproject.toml \
		--extra $(RUNTIME) --extra dev
	$(INSTALL) --editable ".[$(RUNTIME),dev]"
	$(STAMP) .venv/installed
	$(STAMP) $@
