subdir('client')

clients_dep = declare_dependency(
  link_with: static_library(
    'pinmem-test-clients',
    files('clients.cpp', 'injector.cpp', 'kernel_pages.cpp'),
    dependencies: [harness_dep, libpinmem_dep, uring_dep],
  ),
  dependencies: [harness_dep, libpinmem_dep, uring_dep],
)

subdir('admin')
if with_preload
  subdir('preload')
endif

daemon_test = executable(
  'daemon_test',
  files(
    'charge_test.cpp',
    'evictable_test.cpp',
    'fault_test.cpp',
    'hostile_test.cpp',
    'isolation_test.cpp',
    'lease_test.cpp',
    'named_test.cpp',
    'pool_test.cpp',
    'quota_test.cpp',
    'restart_test.cpp',
    'tenant_test.cpp',
    'waiting_test.cpp',
  ),
  dependencies: [support_dep, clients_dep],
)

# These count the whole machine's hugepages.
machine_test = executable(
  'machine_test',
  files('hugepages_test.cpp', 'kernel_test.cpp'),
  dependencies: [support_dep, clients_dep],
)

soak = executable('soak', 'soak.cpp', dependencies: clients_dep)

foreach loop : event_loops
  on_loop = {
    'env': test_env + {'PINMEM_TEST_EVENT_LOOP': loop},
    'depends': test_depends,
    'is_parallel': false,
    'suite': 'integration',
    'timeout': 600,
  }
  # The sweep of a start takes long, and the event loop has no part in reading what is stored.
  filter = loop == 'epoll' ? [] : ['--gtest_filter=-*OfAStart/*']
  test('daemon-' + loop, daemon_test, args: filter, protocol: 'gtest', kwargs: on_loop)
  test('machine-' + loop, machine_test, protocol: 'gtest', kwargs: on_loop)
  test('short-soak-' + loop, soak, args: ['--clients', '32', '--kills', '300'], kwargs: on_loop)
endforeach
