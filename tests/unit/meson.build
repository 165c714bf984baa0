
test(
  'config',
  executable('config_test', 'config_test.cpp', dependencies: [daemon_dep, support_dep]),
  env: {'SOURCE_DIR': meson.project_source_root()},
  protocol: 'gtest',
  suite: 'unit',
)

test(
  'core',
  executable(
    'core_test',
    files('books_test.cpp', 'eviction_test.cpp', 'fairness_test.cpp', 'ledger_test.cpp',
          'model_test.cpp', 'protocol_test.cpp', 'ram_test.cpp'),
    dependencies: [daemon_dep, support_dep],
  ),
  env: {'PINMEM_TEST_GOLDEN': meson.current_source_dir() / 'golden'},
  protocol: 'gtest',
  suite: 'unit',
  timeout: 120,
)

test(
  'parts',
  executable(
    'parts_test',
    files('client_parts_test.cpp', 'lease_parts_test.cpp', 'pool_parts_test.cpp'),
    dependencies: [daemon_dep, support_dep],
    override_options: ['unity=on'],
  ),
  protocol: 'gtest',
  suite: 'unit',
  timeout: 120,
)

test(
  'library',
  executable(
    'library_test',
    files('find_slice_test.cpp', 'spinner_test.cpp'),
    dependencies: [libpinmem_static_dep, support_dep],
  ),
  protocol: 'gtest',
  suite: 'unit',
)
