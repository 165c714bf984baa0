fmt_dep = dependency('fmt', version: '>=8.1')
if fmt_dep.version().version_compare('<9')
  # There this header fails if it comes after a use of <fmt/core.h>, as it does with spdlog's.
  fmt_dep = declare_dependency(dependencies: fmt_dep, compile_args: '-includefmt/format.h')
endif
systemd_dep = dependency('libsystemd', version: '>=247')
uring_dep = dependency('liburing', version: '>=0.7')
numa_dep = dependency('numa')
spdlog_dep = dependency('spdlog', version: '>=1.9')
zlib_dep = dependency('zlib')
cli_dep = dependency('CLI11', version: '>=2.1')

daemon_deps = [protocol_dep, fmt_dep, spdlog_dep, systemd_dep, uring_dep, numa_dep, zlib_dep]
daemon_sources = files('manager.cpp')
# A folder includes only those before it.
foreach part : ['base', 'event', 'config', 'memory', 'core', 'state', 'pool', 'lease', 'client', 'admin']
  subdir(part)
endforeach

# A static library, so that the tests can link it.
daemon_dep = declare_dependency(
  link_with: static_library('pinmem-daemon', daemon_sources, dependencies: daemon_deps),
  dependencies: daemon_deps,
)

pinmemd = executable(
  'pinmemd',
  'main.cpp',
  dependencies: [daemon_dep, cli_dep],
  link_args: hand_out_link_args,
  link_depends: hand_out_script,
  install: true,
)
