PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet $(PIP_OPTIONS)
OLDEST_TRANSFORMERS := transformers==5.17.*
QUICK_TESTS := tests/test_layers.py tests/test_config.py tests/formats tests/nn tests/engine/test_training.py \
	tests/corpus/test_aligner.py tests/corpus/test_forms.py tests/recipes/aligned tests/speaking/test_speaking.py

.PHONY: demo studio test test-quick test-oldest test-qwen-tts test-old-trainers test-runtimes test-triton test-lowest gpu-check lint hooks constraints

demo: .venv/.core
	$(BIN)/vocable demo aligned --out runs/demo

FOLDER ?= my-voice
studio: .venv/.studio
	@$(BIN)/python -c 'import sys; from vocable.text import espeak; sys.exit(not espeak.is_available())' || { \
		echo 'Installing espeak-ng, which knows how words are said.'; \
		if command -v brew >/dev/null; then brew install espeak-ng; \
		else sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); $$sudo apt-get update -qq && $$sudo apt-get install -y espeak-ng; fi; } || true
	$(BIN)/vocable studio "$(FOLDER)"

test: .venv/.dev
	$(BIN)/pytest -q -n 2 $(PYTEST_OPTIONS)

test-quick: .venv/.dev
	$(BIN)/pytest -q -n 2 -m 'not pretrained' $(QUICK_TESTS)

# The model tests again, with the oldest transformers that we support in front of the newest.
test-oldest: .venv/.dev .venv/.oldest
	PYTHONPATH=$(CURDIR)/.venv/oldest $(BIN)/pytest -q -n 2 -m models $(PYTEST_OPTIONS)

# Qwen3-TTS exports, spoken by the makers' package. That pins an older transformers, so it has its own environment.
test-qwen-tts: .venv/.dev .venv/.qwen-tts
	QWEN_TTS_PYTHON=$(CURDIR)/.venv/qwen-tts/bin/python $(BIN)/pytest -q tests/recipes/qwen3_tts

# Exports for csm-hf and VoxInstruct, loaded by their own code. That needs transformers 4, so it has its own environment.
test-old-trainers: .venv/.dev .venv/.old-trainers
	VOCABLE_TEST_OLD_TRAINERS=$(CURDIR)/.venv/old-trainers $(BIN)/pytest -q \
		tests/recipes/csm/test_csm_hf.py tests/recipes/voxinstruct/test_export.py

# Piper exports in the programs that load them, and the light install. Piper is under the GPL, so it has its own
# environment. It needs npm, espeak-ng and Chromium.
test-runtimes: .venv/.dev .venv/.runtimes
	VOCABLE_TEST_RUNTIMES=$(CURDIR)/.venv/runtimes $(BIN)/pytest -q -rs tests/runtimes tests/studio/test_journeys.py

# The Triton kernels, in Triton's interpreter. It needs no GPU.
test-triton: .venv/.dev
	$(INSTALL) --upgrade --no-deps --target .venv/triton triton
	TRITON_INTERPRET=1 PYTHONPATH=$(CURDIR)/.venv/triton $(BIN)/pytest -q tests/nn/test_kernels_interpreted.py

# Every test, with each dependency at the lower bound that pyproject.toml declares. Those need Python 3.11.
test-lowest: | $(BIN)/pip
	$(PYTHON) -m venv .venv/lowest
	grep -oE '"[A-Za-z0-9_.-]+>=[0-9.]+' pyproject.toml | grep -v setuptools | sed 's/"//; s/>=/==/' > .venv/lowest/pins.txt
	.venv/lowest/bin/pip install --quiet $(PIP_OPTIONS) --constraint .venv/lowest/pins.txt --editable '.[dev]'
	.venv/lowest/bin/pip uninstall --quiet --yes torchaudio
	.venv/lowest/bin/pytest -q -n 2

# The GPU tests and every benchmark row. It resumes, and MINUTES=60 sets a time limit.
gpu-check: .venv/.dev
	$(BIN)/python benchmarks/gpu_check.py $(if $(MINUTES),--minutes $(MINUTES))

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

hooks: .venv/.dev
	$(BIN)/pre-commit install

# Pins what is in .venv, less what depends on the platform's build of torch.
constraints:
	echo '# The versions that `make` installs. `make constraints` writes this file.' > constraints.txt
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools \
		| sed 's/+.*//' | grep -Ev '^(nvidia|cuda|triton)' >> constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Vocable needs Python 3.11 or later, and this is %d.%d. Name a newer one: make PYTHON=python3.12" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints.txt --editable . || { \
		echo 'The tested versions do not install here (macOS 13 and Python 3.15 lack that torch). Trying untested ones.'; \
		$(INSTALL) --editable .; }
	touch $@

.venv/.studio: .venv/.core
	$(INSTALL) --constraint constraints.txt --editable '.[serve,quality]' || $(INSTALL) --editable '.[serve,quality]'
	touch $@

# distillmos brings torchaudio for its command line alone, and PyPI's build of that fails beside a CPU build of torch.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip uninstall --quiet --yes torchaudio
	touch $@ .venv/.core

.venv/.oldest: Makefile | $(BIN)/pip
	$(INSTALL) --upgrade --target .venv/oldest '$(OLDEST_TRANSFORMERS)'
	touch $@

# ONNX Runtime 1.15.0 is the oldest with a wheel for Python 3.11. Later Pythons name theirs: OLDEST_ONNX_RUNTIME=1.17.0
OLDEST_ONNX_RUNTIME ?= 1.15.0
.venv/.runtimes: Makefile examples/browser/package.json | $(BIN)/pip
	$(PYTHON) -m venv .venv/runtimes
	.venv/runtimes/bin/pip install --quiet $(PIP_OPTIONS) piper-tts==1.8.0 wyoming-piper==2.5.2 sherpa-onnx==1.13.8
	.venv/runtimes/bin/pip install --quiet $(PIP_OPTIONS) --upgrade --no-deps --target .venv/runtimes/oldest \
		onnxruntime==$(OLDEST_ONNX_RUNTIME) 'numpy<2'
	cp examples/browser/package.json .venv/runtimes
	npm install --silent --no-package-lock --prefix .venv/runtimes
	touch $@

.venv/.old-trainers: Makefile | $(BIN)/pip
	$(PYTHON) -m venv --clear .venv/old-trainers
	.venv/old-trainers/bin/pip install --quiet $(PIP_OPTIONS) $$(grep '^torch==' constraints.txt) \
		transformers==4.49.0 peft==0.14.0 accelerate==1.4.0 sentencepiece protobuf matplotlib scipy
	git clone --quiet https://github.com/thomasgauthier/csm-hf .venv/old-trainers/csm_hf
	git -C .venv/old-trainers/csm_hf checkout --quiet 4b006dcad707172abafa61c03feb92c17fa40e08
	git clone --quiet https://github.com/thuhcsi/VoxInstruct .venv/old-trainers/voxinstruct
	git -C .venv/old-trainers/voxinstruct checkout --quiet e953295485bd88a293b37735c98b362554f4635b
	touch $@

# Without what only its demo and its 25 Hz codec need.
.venv/.qwen-tts: Makefile | $(BIN)/pip
	$(PYTHON) -m venv .venv/qwen-tts
	.venv/qwen-tts/bin/pip install --quiet $(PIP_OPTIONS) $$(grep '^torch==' constraints.txt) \
		transformers==4.57.3 accelerate==1.12.0 einops librosa soundfile
	.venv/qwen-tts/bin/pip install --quiet $(PIP_OPTIONS) --no-deps qwen-tts==0.1.1
	touch $@
