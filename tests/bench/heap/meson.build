executable(
  'heap-bench',
  files('footprint.cpp', 'main.cpp', 'workloads.cpp'),
  include_directories: root_inc,
  dependencies: [harness_dep, race_dep, threads_dep, dl_dep],
  build_by_default: false,
)
