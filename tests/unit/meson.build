
test(
  'config',
  executable('config_test', 'config_test.cpp', dependencies: [daemon_dep, support_dep]),
  env: {'PINMEM_TEST_CONFIG': meson.project_source_root() / 'systemd/pinmem.toml'},
  protocol: 'gtest',
  suite: 'unit',
)
