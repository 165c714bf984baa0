executable(
  'heap-bench',
  files('main.cpp', 'workloads.cpp'),
  include_directories: root_inc,
  dependencies: [race_dep, threads_dep, dl_dep],
  build_by_default: false,
)
