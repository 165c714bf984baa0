test(
  'kubernetes',
  executable(
    'kubernetes_test',
    files('kubelet_test.cpp', 'plugin_test.cpp'),
    dependencies: [support_dep, kubernetes_dep],
    override_options: ['unity=on', 'unity_size=100'],
  ),
  protocol: 'gtest',
  suite: 'integration',
  env: test_env + {'PINMEM_TEST_DEVICE_PLUGIN': device_plugin.full_path()},
  depends: test_depends + [device_plugin],
  timeout: 300,
)
