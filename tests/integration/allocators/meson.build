allocator_programs = {
  'DLOPEN_HEAP': executable(
    'dlopen_heap',
    'dlopen_heap.c',
    c_args: '-DPINMEM_LIBRARY="@0@"'.format(libpinmem.full_path()),
    include_directories: libpinmem_inc,
    dependencies: [threads_dep, dl_dep],
  ),
}
# The OpenMP runtimes are not instrumented, so ThreadSanitizer cannot see their barriers.
if 'openmp-map' in examples and not get_option('b_sanitize').contains('thread')
  allocator_programs += {'OPENMP_MAP': examples['openmp-map']}
endif
foreach name : cudart_dep.found() ? ['cuda-copy', 'cuda-pipeline'] : []
  variable = name.underscorify().to_upper()
  allocator_programs += {
    variable: examples[name],
    variable + '_REHEARSAL': executable(
      name + '-rehearsal',
      objects: examples[name].extract_all_objects(recursive: false),
      dependencies: [libpinmem_dep, rehearsal_dep],
      link_language: 'cpp',
    ),
  }
endforeach

allocator_env = test_env
allocator_depends = test_depends
foreach name, program : allocator_programs
  allocator_env += {'PINMEM_TEST_' + name: program.full_path()}
  allocator_depends += program
endforeach

allocators_test = executable(
  'allocators_test',
  files(
    'cpp_test.cpp',
    'driver_test.cpp',
    'examples_test.cpp',
    'fallback_test.cpp',
    'fence_test.cpp',
    'fixture.cpp',
    'heap_slices_test.cpp',
    'heap_test.cpp',
    'heap_threads_test.cpp',
    'ring_test.cpp',
    'waits_test.cpp',
    'workspace_test.cpp',
  ),
  dependencies: [support_dep, test_gpu_dep, libpinmem_dep],
)

foreach name, run : {
  'allocators': [[], {}],
  'ring-with-driver': [['--gtest_filter=RingTest.*'], {'PINMEM_TEST_WITH_DRIVER': '1'}],
}
  test(
    name,
    allocators_test,
    args: run[0],
    protocol: 'gtest',
    suite: 'integration',
    env: allocator_env + run[1],
    depends: allocator_depends,
    is_parallel: false,
    timeout: 300,
  )
endforeach
