# These test scripts and build systems, in which a sanitizer has nothing to find. A program also
# cannot link a sanitized library without being sanitized itself.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

test(
  'deploy',
  executable(
    'deploy-test',
    files('alerts_test.cpp', 'consumers_test.cpp', 'slurm_hooks_test.cpp'),
    dependencies: support_dep,
  ),
  protocol: 'gtest',
  suite: 'integration',
  env: test_env + {
    'SOURCE_DIR': meson.project_source_root(),
    'BUILD_DIR': meson.project_build_root(),
    'CXXFLAGS': ' '.join(get_option('cpp_args')),  # for the precompiled header
    'PREFIX': get_option('prefix'),
    'LIB_DIR': get_option('prefix') / get_option('libdir'),
  },
  depends: test_depends + [libpinmem, libpinmem_preload],
  is_parallel: false,
  timeout: 900,
)
