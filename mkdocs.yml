site_name: monoreg
site_description: PyTorch models that must not go the wrong way
strict: true
use_directory_urls: false  # so that site/index.html works without a server

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.indexes, content.code.copy]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [scripts/docs/formulas.py]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # `monoreg` imports its names lazily, and `models/` is renamed
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            extensions: [scripts/docs/examples.py]
            heading_level: 3
            inherited_members: true
            members: false  # each page lists those that are public
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - Tutorials:
      - tutorials/soft-and-hard.md
      - tutorials/repair-a-booster.md
      - tutorials/table-to-sql.md
  - Guides:
      - guides/choosing.md
      - Your own module:
          - guides/wrapping.md
          - guides/constrained.md
          - guides/shapes.md
          - guides/recipes.md
          - guides/lattices.md
          - guides/images.md
      - Tables:
          - guides/tables.md
          - guides/losses.md
          - guides/additive.md
          - guides/derived.md
          - guides/files.md
          - guides/large-tables.md
          - guides/validation.md
          - guides/credit.md
          - guides/claims.md
      - Audit and repair:
          - guides/audit.md
          - guides/auditing-models.md
          - guides/repair.md
          - guides/repairing-modules.md
      - Export:
          - guides/saving.md
          - guides/sql.md
      - Experiments:
          - guides/experiments.md
          - guides/own-task.md
          - guides/extending.md
  - Concepts:
      - concepts/penalty.md
      - concepts/lattices.md
      - concepts/constrained.md
      - concepts/proofs.md
      - concepts/default-model.md
  - Reference:
      - reference/index.md
      - reference/monoreg.md
      - reference/models.md
      - reference/layers.md
      - reference/runs.md
      - reference/commands.md
  - Results:
      - results/index.md
      - results/methods.md
      - results/tables.md
      - results/penalty.md
      - results/heads.md
      - results/audit.md
      - results/repair.md
      - results/speed.md
      - results/images.md
      - results/reproductions.md
