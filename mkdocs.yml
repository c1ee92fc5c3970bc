site_name: qiskit-qcl
strict: true
theme:
  name: mkdocs
  highlightjs: false
validation:
  links:
    anchors: warn
    unrecognized_links: warn
  nav:
    omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # The package's names are imported lazily, and its settings are added to the docstrings on import.
            force_inspection: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_signature_annotations: false
            docstring_options:
              warnings: false
nav:
  - Tutorial: index.md
  - How to:
      - Judge a model, and encode its data: models.md
      - Learn task after task: continual.md
      - Study noise: noise.md
      - Transpile, pack and export: devices.md
      - Run on IBM Quantum: ibm.md
      - Work in Python and other frameworks: python.md
      - Run sweeps, on clusters and on a GPU: sweeps.md
  - Reference:
      - Commands and defaults: reference.md
      - Data: data.md
      - Python API: api.md
      - A map of the code: code.md
  - Methods: methods.md
  - Results:
      - Accuracy: accuracy.md
      - The papers: papers.md
      - Speed: speed.md
