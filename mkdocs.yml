# `make site` gathers the pages and the files that they link to in build/pages, and builds these.
site_name: cbm_jax
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [docs/site.css]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            # The types are in the signatures, and not every result is described.
            docstring_options: {warn_missing_types: false}
nav:
  - README.md
  - docs/tutorial.md
  - How to:
      - docs/your-data.md
      - docs/any-table.md
      - docs/regions.md
      - docs/repair.md
      - docs/scoring.md
      - docs/weights.md
      - docs/extending.md
      - docs/text-concepts.md
      - docs/scale.md
      - docs/papers.md
      - docs/studies.md
  - Explanation:
      - docs/verdict.md
      - docs/models.md
      - docs/attribution.md
      - docs/metrics.md
      - docs/results.md
      - docs/reproduction.md
      - docs/performance.md
  - Reference:
      - docs/data.md
      - docs/glossary.md
      - docs/flags.md
      - docs/api.md
      - docs/reference.md
      - docs/formats.md
      - docs/contributing.md
      - CHANGELOG.md
