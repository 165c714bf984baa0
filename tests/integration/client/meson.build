client_test = executable(
  'client_test',
  files(
    'api_test.cpp',
    'background_test.cpp',
    'connection_test.cpp',
    'driver_rules_test.cpp',
    'examples_test.cpp',
    'file_test.cpp',
    'host_process_test.cpp',
    'registration_test.cpp',
    'stock_test.cpp',
    'wire_test.cpp',
  ),
  cpp_args: [
    '-DPINMEM_BUILD_DIR="@0@"'.format(meson.project_build_root()),
    '-DPINMEM_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  ],
  link_with: static_library(
    'pinmem-released-abi',
    'released_abi.c',
    include_directories: libpinmem_inc,
    c_args: ['-std=c11', '-pedantic-errors', '-Wstrict-prototypes'],
  ),
  dependencies: [support_dep, test_gpu_dep, libpinmem_dep, dependency('liburing')],
)

example_programs = []
foreach name, program : examples
  example_programs += program
endforeach

foreach loop : event_loops
  test(
    'client-' + loop,
    client_test,
    # These wait out long timeouts, in which the event loop has no part.
    args: loop == 'epoll' ? ['--gtest_filter=-*.DriverThatHangs*'] : [],
    protocol: 'gtest',
    suite: 'integration',
    env: test_env + {'PINMEM_TEST_EVENT_LOOP': loop},
    depends: test_depends + example_programs,
    is_parallel: false,
    timeout: 600,
  )
endforeach

test(
  'exports',
  find_program('check-exports'),
  args: [libpinmem, meson.project_source_root() / 'libclient/include', files('exports.txt')],
  suite: 'integration',
)
