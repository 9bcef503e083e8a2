site_name: rlmodule-rnn
site_description: Recurrent, action-masked models for RLlib's new API stack, and a tool that moves your old ones there
site_dir: build/site
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/example_pages.py]

strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - index.md
      - installing.md
      - terms.md
      - limits.md
      - troubleshooting.md
  - Move a project:
      - upgrade-guide.md
      - old-weights.md
      - pre-commit.md
  - Train something new:
      - train.md
      - games.md
      - off-policy.md
      - Recipes:
          - recipes/custom-loss.md
          - recipes/central-critic.md
          - recipes/action-distribution.md
          - recipes/dependent-masks.md
          - recipes/repeated.md
  - Serve a policy: serve.md
  - Results:
      - speed.md
      - learning-curves.md
  - Reference:
      - API:
          - api/library.md
          - api/parts.md
          - api/migrated-code.md
          - api/testing.md
      - The library:
          - reference/specs.md
          - reference/off-policy.md
          - reference/agent.md
          - reference/mends.md
          - reference/fast-path.md
      - The commands:
          - reference/migrate.md
          - reference/verifying-a-run.md
          - reference/verifying.md
          - reference/checkpoints.md
          - reference/doctor.md
          - codes.md
      - A migrated project:
          - reference/ports.md
          - reference/rewriting-configs.md
          - reference/old-scripts.md
          - reference/own-training.md
      - Old beside new:
          - reference/models.md
          - reference/configs.md
          - reference/results.md
          - reference/callbacks.md
          - reference/inference.md
          - reference/imports.md
  - Contribute:
      - testing.md
      - architecture.md
