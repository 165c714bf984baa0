admin_test = executable(
  'admin_test',
  files(
    'bus_test.cpp',
    'control_test.cpp',
    'doctor_test.cpp',
    'load_test.cpp',
    'node.cpp',
    'old_kernel_test.cpp',
    'pinmemctl_test.cpp',
    'shared_node_test.cpp',
  ),
  dependencies: [support_dep, clients_dep, test_gpu_dep, libpinmem_dep, daemon_dep],
)
admin_env = test_env + {
  'PINMEM_TEST_MAN': meson.project_source_root() / 'docs/man/pinmemctl.1.scd',
  'PINMEM_TEST_COMPLETION': meson.project_source_root() / 'tools/pinmemctl/completion.bash',
}

# What is not about the bus does not depend on the event loop, so it runs once.
foreach loop, filter : {'io_uring': '*', 'epoll': 'Bus*:Control*'}
  test(
    'admin-' + loop,
    admin_test,
    args: '--gtest_filter=' + filter,
    env: admin_env + {'PINMEM_TEST_EVENT_LOOP': loop == 'epoll' ? 'epoll' : 'auto'},
    depends: test_depends,
    protocol: 'gtest',
    suite: 'integration',
    is_parallel: false,
    timeout: 300,
  )
endforeach
