if not cudart_dep.found()
  test('gpu', find_program('sh'), args: ['-c', 'echo no CUDA Toolkit; exit 77'], suite: 'gpu')
  subdir_done()
endif

rehearsal_dep = declare_dependency(
  link_with: [
    static_library(
      'pinmem-rehearsal-runtime',
      files('declarations.cpp', 'rehearsal_runtime.cpp'),
      dependencies: [common_dep, cuda_headers_dep],
    ),
    test_libcuda,
  ],
  dependencies: cuda_headers_dep,
)

# Each program is linked twice: for a GPU, and for a rehearsal on the test driver.
gpu_test_deps = [support_dep, libpinmem_dep, cuda_headers_dep]
gpu_test = executable('gpu_test', 'gpu_test.cpp', dependencies: [gpu_test_deps, cudart_dep])
gpu_bench_deps = [race_dep]
gpu_bench = executable('gpu-bench', 'gpu_bench.cpp', dependencies: [gpu_bench_deps, cudart_dep])

gpu_rehearsal = executable(
  'gpu_rehearsal',
  objects: gpu_test.extract_all_objects(recursive: false),
  dependencies: [gpu_test_deps, rehearsal_dep],
  link_language: 'cpp',
)
rehearsals = []
foreach name, program : {'bench': gpu_bench, 'example': examples['cuda-copy']}
  rehearsals += executable(
    name + '_rehearsal',
    objects: program.extract_all_objects(recursive: false),
    dependencies: [gpu_bench_deps, rehearsal_dep],
    link_language: 'cpp',
  )
endforeach

gpu_programs = [gpu_bench, examples['cuda-copy']]
foreach name, run : {
  'gpu': [gpu_test, gpu_programs, {}, 'gpu'],
  'gpu-rehearsal': [
    gpu_rehearsal, rehearsals, {'LD_LIBRARY_PATH': test_env['PINMEM_TEST_CUDA_DIR']}, 'integration',
  ],
}
  test(
    name,
    run[0],
    protocol: 'gtest',
    suite: run[3],
    env: test_env + run[2] + {
      'PINMEM_TEST_GPU_BENCH': run[1][0].full_path(),
      'PINMEM_TEST_GPU_EXAMPLE': run[1][1].full_path(),
    },
    depends: test_depends + run[1],
    is_parallel: false,
    timeout: 300,
  )
endforeach
