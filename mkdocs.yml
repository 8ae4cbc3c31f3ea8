site_name: flink-memory
site_description: Per-key, exactly-once long-term memory for agents on Apache Flink
site_dir: build/manual
strict: true
# Every link names a file, so that the built manual also opens from a folder. Search needs `mkdocs serve`.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The pages request nothing from another host. Web fonts would, and so would `repo_url`.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            extensions: [docs/reference/api/blocking_twins.py]
            # `of` and `bind_to_key` are internal, though other modules call them.
            filters: ["!^_", "!^(of|bind_to_key)$"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to:
      - Write an agent: how-to/write-an-agent.md
      - Use memory: how-to/use-memory.md
      - Build a chat agent: how-to/chat.md
      - Learn from several streams: how-to/streams.md
      - Test an agent: how-to/test-an-agent.md
      - Run a job locally: how-to/run-locally.md
      - Deploy: how-to/deploy.md
      - Docker and Kubernetes: how-to/containers.md
      - Backfill: how-to/backfill.md
      - Erase memory: how-to/erase.md
      - Use the memory from other programs: how-to/serve.md
      - Inspect memories: how-to/inspect.md
      - Write an agent in Java: how-to/java.md
      - Upgrade a job: how-to/upgrade.md
      - Move from Flink Agents: how-to/from-flink-agents.md
  - Reference:
      - Job file: reference/job-file.md
      - Change feed: reference/changes.md
      - Commands: reference/commands.md
      - Models: reference/models.md
      - Stores: reference/stores.md
      - Qdrant: reference/qdrant.md
      - PostgreSQL: reference/postgres.md
      - Elasticsearch and OpenSearch: reference/elasticsearch.md
      - Supported versions: reference/supported.md
      - Metrics: reference/metrics.md
      - Features: reference/features.md
      - Glossary: reference/glossary.md
      - Python API:
          - Overview: reference/api.md
          - Agents: reference/api/agents.md
          - Jobs: reference/api/jobs.md
          - Memory: reference/api/memory.md
          - Chat: reference/api/chat.md
          - Models: reference/api/models.md
          - Stores: reference/api/stores.md
          - Testing: reference/api/testing.md
          - Errors: reference/api/errors.md
  - Explanation:
      - Concepts: explanation/concepts.md
      - Guarantees: guarantees.md
      - Search: explanation/search.md
      - Benchmarks: explanation/benchmarks.md
  - Development: development.md
