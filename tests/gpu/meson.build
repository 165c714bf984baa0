gpu_kit = executable(
  'check',
  files(
    '../bench/hugepages.cpp',
    'kit/checks.cpp',
    'kit/device.cpp',
    'kit/main.cpp',
    'kit/model.cpp',
    'kit/preload.cpp',
    'kit/races.cpp',
    'kit/report.cpp',
    'kit/step.cpp',
  ),
  dependencies: [harness_dep, race_dep, daemon_dep, dependency('CLI11'), json_dep],
  override_options: ['unity=on', 'unity_size=100'],
)

gpu_kit_env = test_env + {'PINMEM_TEST_GPU_KIT': gpu_kit.full_path()}
gpu_kit_depends = test_depends + [
  gpu_kit,
  executable('runtime-program', 'kit/runtime_program.c', dependencies: dl_dep),
]
if with_preload
  gpu_kit_depends += libpinmem_preload
endif

# For rehearsing the CUDA examples and the kit's programs on the test driver.
if cudart_dep.found()
  rehearsal_runtime = shared_library(
    'rehearsal-runtime',
    files('declarations.cpp', 'rehearsal_runtime.cpp'),
    link_with: test_libcuda,
    dependencies: [common_dep, cuda_headers_dep],
  )
  rehearsal_dep = declare_dependency(link_with: rehearsal_runtime, dependencies: cuda_headers_dep)
  gpu_kit_env += {'PINMEM_TEST_CUDA_RUNTIME': rehearsal_runtime.full_path()}
  gpu_kit_depends += rehearsal_runtime
endif

test(
  'gpu',
  executable('kit_test', 'kit_test.cpp', dependencies: [support_dep, test_gpu_dep, json_dep]),
  protocol: 'gtest',
  suite: 'integration',
  env: gpu_kit_env,
  depends: gpu_kit_depends,
  is_parallel: false,
  timeout: 300,
)
