# Real daemons, buses and child processes. harness_dep is for programs without GoogleTest.
harness_dep = declare_dependency(
  link_with: static_library(
    'pinmem-harness',
    files('bus.cpp', 'daemon.cpp', 'harness.cpp', 'machine.cpp', 'process.cpp', 'raw_client.cpp'),
    dependencies: [protocol_dep, systemd_dep],
  ),
  dependencies: [protocol_dep, systemd_dep],
)

support_dep = declare_dependency(
  link_whole: static_library(
    'pinmem-testing',
    'testing.cpp',
    dependencies: [harness_dep, gtest_dep],
  ),
  dependencies: [harness_dep, gtest_dep],
)

# For test(..., env: test_env, depends: test_depends). Extend it with `test_env + {...}`.
# A program whose daemons may use hugetlb needs is_parallel: false, because a daemon that starts
# takes the hugepages that another is just reclaiming.
test_env = {
  'PINMEM_TEST_BUS_POLICY': meson.project_source_root() / 'systemd/org.pinmem.Pinmem1.conf',
}
test_depends = []
foreach name : ['pinmemd', 'pinmemctl']
  if is_variable(name)
    test_env += {'PINMEM_TEST_' + name.to_upper(): get_variable(name).full_path()}
    test_depends += get_variable(name)
  endif
endforeach

event_loops = ['io_uring', 'epoll']

subdir('drivers')
