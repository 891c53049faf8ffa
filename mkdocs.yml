site_name: fastdisc
site_dir: build/site
exclude_docs: |
  /site/*.py
  __pycache__/
hooks: [docs/site/hooks.py]

# `make docs` turns each warning into a failure.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the browser's own, so that no page needs the network
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
extra_css: [site/style.css]
extra:
  generator: false
  # The offline plugin would fetch a script of this name from the network.
  polyfills: [site/iframe-worker.js]

markdown_extensions:
  - attr_list
  - def_list
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: [docs/site/docstrings.py]
            filters: ["!^_"]
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_labels: false
            show_overloads: false
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/flights.md
      - tutorials/adult.md
      - tutorials/embeddings.md
      - tutorials/which-model.md
  - How to:
      - Fit:
          - how-to/fit.md
          - how-to/tables.md
          - how-to/penalties.md
          - how-to/objectives.md
          - how-to/bases.md
      - Read data:
          - how-to/files.md
          - how-to/large-data.md
          - how-to/gpu.md
          - how-to/command-line.md
      - Other models:
          - how-to/other-models.md
          - how-to/multiclass.md
          - how-to/online.md
          - how-to/ranking.md
      - After a fit:
          - how-to/summary.md
          - how-to/explain.md
          - how-to/verify.md
          - how-to/deploy.md
  - Reference:
      - Python:
          - api/index.md
          - api/logistic.md
          - api/classifiers.md
          - api/online.md
          - api/multiclass.md
          - api/ranking.md
          - api/basis.md
          - api/io.md
          - api/export.md
          - api/results.md
          - api/plot.md
          - api/optimize.md
          - api/reference.md
      - reference/command-line.md
      - reference/scikit-learn.md
      - reference/model-files.md
  - How it works:
      - how-it-works/solver.md
      - how-it-works/methods.md
      - how-it-works/auto-penalty.md
      - how-it-works/large-data.md
      - how-it-works/verification.md
      - how-it-works/performance.md
      - how-it-works/architecture.md
      - how-it-works/hardening.md
