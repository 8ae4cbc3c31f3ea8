# Needs Python 3.10 to 3.12, a JDK 17 and make. Everything else is installed into .venv on first use.
# To choose the interpreter: make PYTHON=/path/to/python3.12

PYTHON ?= python3.12 python3.11 python3.10 python3 python
EXTRAS ?= local,mcp,langgraph,postgres,elasticsearch,opensearch,chroma,dev

VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
JAR := flink_memory/flink/flink-memory.jar
JDK := $(if $(JAVA_HOME),$(JAVA_HOME)/bin/)
JAVA_JARS = $(shell $(BIN)/python java-bridge/build_jar.py --classpath)

export PATH := $(CURDIR)/$(BIN):$(PATH)
# uv compiles nothing, so without cached bytecode every process would compile PyTorch and litellm anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup docs demo demo-java test test-java test-cluster simulate soak lint bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

setup: $(INSTALLED) $(JAR) ## Install into .venv, and build the jar
	@:

demo: setup ## Run the example assistant on a local Flink
	@$(BIN)/flink-memory run conf/assistant.yaml

demo-java: setup ## Run the same assistant, written in Java, from an empty store
	@rm -rf conf/memory-java
	@$(JDK)javac -proc:none -encoding UTF-8 -cp "$(JAVA_JARS)" -d build/java jobs/java/Assistant.java
	@$(JDK)java -Dlog4j2.level=OFF -cp "$(JAVA_JARS):build/java" Assistant conf/assistant.yaml conf/conversations.jsonl conf/memory-java

# Tests also wait, for Flink and for timers, so there is one worker more than there are cores, up to eight.
WORKERS ?= $(shell $(BIN)/python -c 'import psutil; print(min(psutil.cpu_count() + 1, 8))')
# Most tests make a store, which is several times quicker in memory. They need 2 GB there, and run scripts.
IN_MEMORY = $(shell findmnt -nbo AVAIL,OPTIONS /dev/shm 2>/dev/null | awk '$$1 > 2e9 && !/noexec/ { print "TMPDIR=/dev/shm"; exit }')
# These JVMs live too briefly for the optimising compiler to pay, and the workers already fill the cores.
# The cluster tests run with the defaults.
FRUGAL = JAVA_TOOL_OPTIONS="$$JAVA_TOOL_OPTIONS -XX:TieredStopAtLevel=1 -XX:+UseSerialGC" OMP_NUM_THREADS=1

test: setup ## Run the tests that need no cluster
	$(IN_MEMORY) $(FRUGAL) $(BIN)/pytest -m "not cluster" --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

test-java: setup ## Build with Maven: the jar, its Javadoc and the JUnit tests
	mvn --batch-mode --no-transfer-progress --file java-bridge/pom.xml verify

test-cluster: setup test-java ## Run the slow tests: Java's, and those that start a cluster and a broker
	$(BIN)/pytest -m cluster

simulate: setup ## Run 1,000 seeds of the fault simulation
	$(BIN)/python -m tests.simulation --seeds 1000

soak: setup ## Kill a cluster's processes at random for 20 minutes (needs QDRANT_URL)
	$(BIN)/python -m tests.cluster.soak --qdrant "$(QDRANT_URL)"

bench: setup ## Measure beside Mem0 and Flink Agents (some rows only: BENCH="empty prompt")
	$(BIN)/python -m benchmarks.peers --chart docs/explanation/benchmarks.svg $(BENCH)

docs: setup ## Build the manual into build/manual
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

lint: setup ## Check style and types, in Python and Java
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python java-bridge/build_jar.py --lint

# Flink embeds Python, so the interpreter must come with a shared libpython.
SUITABLE := import ensurepip, glob, sys, sysconfig; \
	assert (3, 10) <= sys.version_info[:2] <= (3, 12); \
	stem = sysconfig.get_config_var("LIBDIR") + "/libpython%d.%d" % sys.version_info[:2]; \
	assert glob.glob(stem + ".so*") + glob.glob(stem + ".dylib")

$(BIN)/python:
	@for python in $(PYTHON); do \
		if "$$python" -c '$(SUITABLE)' 2>/dev/null; then exec "$$python" -m venv --clear --without-pip $(VENV); fi; \
	done; \
	echo "flink-memory needs Python 3.10 to 3.12 with venv and a shared libpython (Debian: python3-venv python3-dev)." >&2; \
	exit 1

$(INSTALLED): pyproject.toml | $(BIN)/python
	@$(BIN)/python java-bridge/build_jar.py --check-jdk
	@echo "Installing into $(VENV). The first time, this downloads Flink and PyTorch: several GB."
	@test -x $(BIN)/uv || { $(BIN)/python -m ensurepip >/dev/null && $(BIN)/python -m pip install -q --disable-pip-version-check uv; }
	@$(BIN)/uv pip install --python $(BIN)/python --editable ".[$(EXTRAS)]"
	@touch $@

# Folders count too, so that deleting a source rebuilds the jar.
$(JAR): $(shell find java-bridge/src/main) java-bridge/build_jar.py | $(INSTALLED)
	@$(BIN)/python java-bridge/build_jar.py
