test(
  'bench',
  executable('bench-test', 'bench_test.cpp',
             dependencies: [support_dep, clients_dep, test_gpu_dep, race_dep, json_dep]),
  protocol: 'gtest',
  suite: 'integration',
  env: test_env,
  depends: test_depends,
  is_parallel: false,
  timeout: 300,
)

# `./run bench` builds the rest. No test depends on it.
bench_deps = [harness_dep, race_dep]
bench_dep = declare_dependency(
  link_with: static_library('pinmem-bench-setup', 'setup.cpp', dependencies: bench_deps,
                            build_by_default: false),
  dependencies: bench_deps,
)

executable(
  'pinmem-bench',
  files(
    'fairness_sections.cpp',
    'file_section.cpp',
    'floor.cpp',
    'heap/workloads.cpp',
    'hugepages.cpp',
    'load_sections.cpp',
    'main.cpp',
    'outside_sections.cpp',
    'overlap_section.cpp',
    'pool_sections.cpp',
    'race_sections.cpp',
    'released_section.cpp',
    'results.cpp',
    'results_json.cpp',
    'service.cpp',
  ),
  cpp_args: [
    '-DPINMEM_BUILD_ROOT="@0@"'.format(meson.project_build_root()),
    '-DPINMEM_SOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  ],
  dependencies: [bench_dep, json_dep, dl_dep],
  build_by_default: false,
)

executable('simulation', 'simulation.cpp', dependencies: daemon_dep, build_by_default: false)

executable('preload-bench', 'preload.cpp', dependencies: [bench_deps, test_gpu_dep],
           build_by_default: false)

subdir('peers')
subdir('heap')
