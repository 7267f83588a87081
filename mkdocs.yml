site_name: sgdcurves
site_description: How fast online SGD learns, and why
strict: true
use_directory_urls: false  # so that the site also opens from a folder, with no server
hooks: [docs/_site/pages.py, docs/_site/maths.py]
exclude_docs: _site/*.py
extra_css: [_site/style.css]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, examples, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # nothing is fetched from another host
  icon: {logo: material/chart-bell-curve-cumulative}
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/_site/docstrings.py]
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 88
            members: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - Home: index.md
  - Choosing what to run: choosing.md
  - Examples: examples.md
  - Models:
      - Softmax: softmax.md
      - Two-layer networks: committee.md
      - Scaling laws: scaling-laws.md
      - Your own rule: custom.md
  - Training:
      - Optimisers and rates: optimisers.md
      - Runs that go on: continuing.md
      - Planning a schedule: schedules.md
      - The command line: commands.md
      - Sweeps: sweeps.md
      - A GPU: gpu.md
  - Your features:
      - A head to keep: heads.md
      - SGD on your features: features.md
      - Feature files: feature-files.md
      - Embedding: embedding.md
  - Your logs:
      - Forecasting: forecasting.md
      - Ranking a sweep: ranking.md
      - Larger models: ladders.md
      - Reading logs: logs.md
  - Theory:
      - Trusting the ODE: solving.md
      - Equations: theory.md
      - Notation: notation.md
      - Reproducing the papers: reproduce.md
  - Reference:
      - Names and limits: reference.md
      - Results and files: results.md
      - Benchmarks:
          - The simulation: benchmarks.md
          - Forecasts: benchmarks-forecasts.md
          - Heads: benchmarks-heads.md
      - Changelog: changelog.md
      - Python API:
          - Questions: api/questions.md
          - Models: api/models.md
          - Optimisers and schedules: api/optimisers.md
          - Plans and sweeps: api/planning.md
          - Heads: api/heads.md
          - Forecasts: api/forecasts.md
          - Results and errors: api/results.md
  - Development:
      - Contributing: contributing.md
      - Architecture: architecture.md
not_in_nav: examples/*
