PYTHON ?= python3
BIN := .venv/bin

INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock

.PHONY: browser demo test test-install upgrade

demo: .venv/.installed
	$(BIN)/viewtrace demo

test: .venv/.installed-dev browser
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The studio's tests drive Chromium. Where it cannot be installed unattended, they are skipped.
browser:
	@if command -v chromium || command -v chromium-browser || command -v google-chrome; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get; then \
		apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium; \
	else echo "Install Chromium to run the studio's browser tests." >&2; fi >/dev/null

# The demo must run outside the checkout, installed from a wheel and from a git URL (the last commit).
test-install:
	set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; cd "$$dir"; \
	$(PYTHON) -m venv venv; \
	venv/bin/pip wheel --quiet --no-deps "$(CURDIR)"; \
	for source in viewtrace-*.whl "git+file://$(CURDIR)"; do \
		venv/bin/pip install --quiet "$$source"; \
		venv/bin/viewtrace demo; \
		rm viewtrace-demo.png; \
		venv/bin/pip uninstall --quiet --yes viewtrace; \
		rm -rf venv/lib/*/site-packages/viewtrace; \
	done

# Lock the latest release of every dependency, for all platforms and extras.
upgrade: | $(BIN)/pip
	$(BIN)/pip install --quiet --upgrade uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --all-extras --no-annotate \
		--custom-compile-command "make upgrade" --output-file requirements.lock pyproject.toml

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/.installed
