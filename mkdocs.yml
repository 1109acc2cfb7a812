site_name: unisample
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [scripts/site_files.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, unisample]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # No framework has to be installed.
            allow_inspection: false
            filters: ["!^_"]
            heading_level: 3
            inherited_members: [state_dict, load_state_dict, set_epoch, skip, set_weights]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}

nav:
  - README.md
  - docs/tutorial.md
  - docs/concepts.md
  - Batches:
      - docs/plans.md
      - docs/mixing.md
      - docs/streams.md
      - docs/tokens.md
      - docs/storage.md
      - docs/splitting.md
      - docs/plan-files.md
      - docs/command.md
  - Loading:
      - docs/datasets.md
      - docs/loading.md
      - docs/slow-loading.md
  - Training:
      - docs/distributed.md
      - docs/resuming.md
      - docs/changing.md
      - docs/transformers.md
      - docs/trainers.md
      - docs/jittor.md
  - Porting:
      - docs/porting/torch.md
      - docs/porting/samplers.md
      - docs/porting/paddle.md
      - docs/porting/paddleclas.md
      - docs/porting/torchdistill.md
  - Extending:
      - docs/writing-a-plan.md
      - docs/writing-a-backend.md
      - docs/architecture.md
      - CONTRIBUTING.md
  - Reference:
      - docs/reference.md
      - docs/guarantees.md
      - docs/performance.md
      - CHANGELOG.md
