site_name: chiptrial
site_description: Choose AI hardware by a controlled trial of your own workload.
use_directory_urls: false  # so that the pages also open from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
extra_css: [style.css]
exclude_docs: |
  generate.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Concepts:
      - concepts/trial.md
      - concepts/decision.md
      - concepts/glossary.md
  - How to:
      - guides/workload.md
      - guides/prices.md
      - guides/hosts.md
      - guides/language-models.md
      - guides/application.md
      - guides/kinds.md
      - guides/faults.md
      - guides/review.md
      - guides/deploy.md
      - guides/automation.md
      - guides/projects.md
      - guides/extending.md
      - development.md
  - Reference:
      - reference/workload.md
      - reference/prices.md
      - reference/settings.md
      - reference/commands.md
      - reference/tasks.md
      - reference/generation.md
      - reference/formats.md
      - reference/imports.md
      - reference/targets.md
      - reference/servers.md
      - reference/screening.md
      - reference/hosts.md
      - reference/methods.md
      - reference/load.md
      - reference/faults.md
      - reference/resources.md
      - reference/kinds.md
      - reference/cost.md
      - reference/decision.md
      - reference/record.md
      - reference/projects.md
      - reference/watch.md
      - reference/benchmarks.md
