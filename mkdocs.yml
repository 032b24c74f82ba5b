# The manual as a site. `uv run --group docs mkdocs serve` shows it, and `mkdocs build` writes it to site/.
site_name: Stateline
site_description: A Python runtime for LLM agents whose state can be trusted.
strict: true
use_directory_urls: false # So that the built site also works when it is opened from disk.

hooks:
  - docs/hooks.py
exclude_docs: |
  /hooks.py
  __pycache__/
watch:
  - src

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - toc:
      permalink: true
      # Headings get the anchors that GitHub gives them, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Agents:
          - guides/agent.md
          - guides/turns.md
          - guides/models.md
          - guides/compaction.md
          - guides/teams.md
          - guides/guardrails.md
          - guides/replay.md
      - State:
          - guides/state.md
          - guides/shared-memory.md
          - guides/history.md
          - guides/search.md
      - Waiting and reacting:
          - guides/waits.md
          - guides/timers.md
          - guides/events.md
          - guides/deliveries.md
          - guides/flows.md
      - Serving:
          - guides/serving.md
          - guides/inspector.md
          - guides/ag-ui.md
          - guides/ai-sdk.md
      - Integrations:
          - guides/mcp.md
          - guides/langgraph.md
          - guides/voice.md
          - guides/executor.md
      - Production:
          - guides/deployment.md
          - guides/stores.md
          - guides/security.md
          - guides/observability.md
          - guides/temporal.md
      - Moving to Stateline:
          - guides/import.md
          - guides/from/
  - Reference:
      - reference/cli.md
      - reference/http.md
      - reference/providers.md
      - reference/limits.md
      - reference/store.md
      - Python API:
          - reference/api/
  - About:
      - guarantees.md
      - performance.md
      - upgrade.md
      - architecture.md
