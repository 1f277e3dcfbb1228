# `dagster dev` in this checkout shows the examples. In a working folder, use `foldwise ui`.
load_from:
  - python_module:
      module_name: foldwise.examples.definitions
      attribute: defs
      location_name: examples
