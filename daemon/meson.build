fmt_dep = dependency('fmt')
systemd_dep = dependency('libsystemd', version: '>=252')
uring_dep = dependency('liburing', version: '>=2.3')
numa_dep = dependency('numa')

daemon_deps = [protocol_dep, fmt_dep, dependency('spdlog'), systemd_dep, uring_dep, numa_dep]
daemon_sources = files('log.cpp')
subdir('config')
subdir('bus')

# A static library, so that the tests can link it.
daemon_dep = declare_dependency(
  link_with: static_library('pinmem-daemon', daemon_sources, dependencies: daemon_deps),
  dependencies: daemon_deps,
)
