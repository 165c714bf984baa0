preload_sources = files(
  'blocks.cpp',
  'charges.cpp',
  'cuda_hooks.cpp',
  'dlsym.S',
  'exit.cpp',
  'fork_order.cpp',
  'hip_hooks.cpp',
  'lookup.cpp',
  'populate.cpp',
  'process.cpp',
  'regions.cpp',
  'report.cpp',
  'service.cpp',
  'serving.cpp',
)

# It is loaded into every process of a job, so it carries what it needs of the C++ runtime: loading
# libstdc++ takes a millisecond, and the program may bring another version.
preload_link_args = cxx.get_supported_link_arguments('-static-libgcc', '-static-libstdc++') + [
  '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  '-Wl,-soname,libpinmem-preload.so',  # so that ldconfig lists it
  '-Wl,--gc-sections',
  '-Wl,-Bsymbolic',
  '-Wl,-z,defs',
  '-Wl,-z,nodelete',
]

preload_install = {'install_tag': 'runtime'}
if get_option('python')
  preload_install = {
    'install_dir': import('python').find_installation(pure: false).get_install_dir() / 'pinmem',
    'install_tag': 'python-runtime',
  }
endif
