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
  name: readthedocs
  highlightjs: false
  navigation_depth: 3

extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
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
            extensions: [scripts/site_examples.py]
            filters: ["!^_"]
            heading_level: 3
            inherited_members: [state_dict, load_state_dict, set_epoch, skip, set_weights]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}

nav:
  - README.md
  - docs/tutorial.md
  - docs/concepts.md
  - Choose the batches:
      - docs/plans.md
      - docs/mixing.md
      - docs/streams.md
      - docs/tokens.md
      - docs/pretraining.md
      - docs/storage.md
      - docs/splitting.md
      - docs/command.md
      - docs/plan-files.md
  - Load:
      - docs/loading.md
      - docs/augmentations.md
      - docs/bad-samples.md
      - docs/slow-loading.md
  - Run:
      - docs/resuming.md
      - docs/distributed.md
      - docs/evaluation.md
      - docs/changing.md
  - Use a trainer:
      - docs/transformers.md
      - docs/accelerate.md
      - docs/lightning.md
      - docs/trainers.md
  - Port:
      - docs/porting/torch.md
      - docs/porting/samplers.md
      - docs/porting/paddle.md
      - docs/porting/paddleclas.md
      - docs/porting/torchdistill.md
      - docs/jittor.md
  - Extend:
      - docs/writing-a-plan.md
      - docs/writing-a-backend.md
      - docs/architecture.md
      - CONTRIBUTING.md
  - Look up:
      - docs/reference.md
      - docs/guarantees.md
      - docs/formats.md
      - docs/performance.md
      - CHANGELOG.md
