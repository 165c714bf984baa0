preload_test_programs = [
  libpinmem_preload,
  executable('pinner', 'pinner.c', link_with: test_libcuda),
  shared_module('neighbour', 'neighbour.c', dependencies: [dl_dep, dependency('threads')]),
]

test(
  'preload',
  executable(
    'preload_test',
    files(
      'calls_test.cpp',
      'fork_test.cpp',
      'frameworks_test.cpp',
      'programs_test.cpp',
      'survival_test.cpp',
    ),
    dependencies: [support_dep, test_gpu_dep, libpinmem_dep],
    override_options: ['unity=on', 'unity_size=100'],
  ),
  protocol: 'gtest',
  suite: 'integration',
  env: test_env,
  depends: test_depends + preload_test_programs,
  timeout: 300,
)
