# `make docs` builds the manual. Paths are those of the repository: see docs/site_hooks.py.
site_name: metaschedule
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.indexes, search.highlight, content.code.copy]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            filters: ["!^_", "^__call__$", "!^renumbered$"]
            docstring_section_style: list

nav:
  - Home: README.md
  - Guides:
      - docs/guides/install.md
      - docs/guides/kernel.md
      - docs/guides/search.md
      - docs/guides/cost-model.md
      - docs/guides/space.md
      - docs/guides/problem.md
      - docs/guides/model.md
      - docs/matmul.md
      - docs/glossary.md
  - Reference:
      - docs/reference/index.md
      - Python and the command line:
          - docs/reference/api/tuning.md
          - docs/reference/api/plugins.md
          - docs/reference/api/research.md
          - docs/reference/api/types.md
          - docs/reference/cli.md
      - Research:
          - docs/reference/strategies.md
          - docs/reference/llm.md
          - docs/reference/transfer.md
          - docs/reference/cost-models.md
          - docs/reference/spaces.md
          - docs/reference/plugins.md
          - docs/reference/comparisons.md
          - docs/reference/scoring.md
          - docs/reference/runs.md
          - docs/reference/datasets.md
      - Other kernels:
          - docs/reference/problems.md
          - docs/reference/kernel-tuner.md
          - docs/reference/tvm.md
      - The compiler:
          - docs/reference/programs.md
          - docs/reference/operators.md
          - docs/reference/schedules.md
          - docs/reference/dynamic-shapes.md
          - docs/reference/narrow-types.md
          - docs/reference/attention.md
          - docs/reference/cuda.md
          - docs/reference/export.md
      - Models:
          - docs/reference/models.md
          - docs/reference/onnx.md
          - docs/reference/pytorch.md
      - Measuring and storing:
          - docs/reference/measurement.md
          - docs/reference/cluster.md
          - docs/reference/data.md
          - docs/reference/formats.md
  - Results:
      - docs/results/index.md
      - docs/results/searches.md
      - docs/results/cost-models.md
      - docs/results/spaces.md
      - docs/results/kernels.md
      - docs/results/models.md
      - docs/results/tuner.md
      - docs/results/correctness.md
      - docs/results/gpu.md
  - Contributing:
      - docs/architecture.md
      - docs/development.md
      - experiments/README.md
  - CHANGELOG.md
