libpinmem_inc = include_directories('include')

libpinmem_headers = files(
  'include/pinmem/charge.h',
  'include/pinmem/charge.hpp',
  'include/pinmem/named.h',
  'include/pinmem/pinmem.h',
  'include/pinmem/pinmem.hpp',
  'include/pinmem/slice.h',
  'include/pinmem/slice.hpp',
  'include/pinmem/fence.h',
  'include/pinmem/fence.hpp',
  'include/pinmem/file.h',
  'include/pinmem/file.hpp',
  'include/pinmem/heap.h',
  'include/pinmem/heap.hpp',
  'include/pinmem/ring.h',
  'include/pinmem/ring.hpp',
  'include/pinmem/workspace.h',
  'include/pinmem/workspace.hpp',
)

libpinmem_sources = files(
  'src/alloc/fence/fence.cpp',
  'src/alloc/heap/allocation.cpp',
  'src/alloc/heap/cache_set.cpp',
  'src/alloc/heap/daemon_calls.cpp',
  'src/alloc/heap/deferred.cpp',
  'src/alloc/heap/heap.cpp',
  'src/alloc/heap/page_store.cpp',
  'src/alloc/heap/presence.cpp',
  'src/alloc/heap/runs.cpp',
  'src/alloc/heap/shard.cpp',
  'src/alloc/heap/supply.cpp',
  'src/alloc/heap/thread_cache.cpp',
  'src/alloc/ring/batch.cpp',
  'src/alloc/ring/ring.cpp',
  'src/alloc/slice_source.cpp',
  'src/alloc/workspace/buffer.cpp',
  'src/alloc/workspace/thread_state.cpp',
  'src/alloc/workspace/workspace.cpp',
  'src/capi/boundary.cpp',
  'src/capi/charge.cpp',
  'src/capi/client.cpp',
  'src/capi/fence.cpp',
  'src/capi/file.cpp',
  'src/capi/heap.cpp',
  'src/capi/named.cpp',
  'src/capi/ring.cpp',
  'src/capi/slice.cpp',
  'src/capi/workspace.cpp',
  'src/session/fork_gate.cpp',
  'src/session/link.cpp',
  'src/session/session.cpp',
  'src/slice/acquire.cpp',
  'src/slice/assembly.cpp',
  'src/slice/cache_probe.cpp',
  'src/slice/charge.cpp',
  'src/slice/client.cpp',
  'src/slice/fallback.cpp',
  'src/slice/file_reader.cpp',
  'src/slice/mapping.cpp',
  'src/slice/named.cpp',
  'src/slice/registrar.cpp',
  'src/slice/registration.cpp',
  'src/slice/slice.cpp',
)

# The version script decides what is exported, so nothing else can be interposed.
libpinmem_static = static_library(
  'pinmem-client',
  libpinmem_sources,
  include_directories: libpinmem_inc,
  dependencies: protocol_dep,
  cpp_args: cxx.get_supported_arguments('-fno-semantic-interposition'),
  gnu_symbol_visibility: 'default',
  pic: true,
)

# For the Python extension, which carries the library inside, and for tests of the internals.
libpinmem_static_dep = declare_dependency(
  link_with: libpinmem_static,
  include_directories: libpinmem_inc,
  dependencies: protocol_dep,
)

# It stays loaded after dlclose, since threads that used a heap run its code when they exit.
libpinmem = shared_library(
  'pinmem',
  link_whole: libpinmem_static,
  dependencies: protocol_dep,
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'libpinmem.map',
    '-Wl,-z,nodelete',
    hand_out_link_args,
  ],
  link_depends: ['libpinmem.map', hand_out_script],
  version: meson.project_version(),
  soversion: '0',
  install: true,
)

libpinmem_dep = declare_dependency(link_with: libpinmem, include_directories: libpinmem_inc)
meson.override_dependency('pinmem', libpinmem_dep)

install_headers(libpinmem_headers, subdir: 'pinmem')
import('pkgconfig').generate(
  libpinmem,
  name: 'pinmem',
  description: 'Pinned host memory from pinmemd',
)
subdir('cmake')

# It lies beside libpinmem, where pinmemctl looks for it. A sanitizer's runtime could not be loaded
# into other people's programs.
with_preload = get_option('b_sanitize') == 'none' and not meson.is_subproject()
if with_preload
  subdir('preload')
  libpinmem_preload = shared_module(
    'pinmem-preload',
    preload_sources,
    dependencies: libpinmem_static_dep,
    link_args: preload_link_args,
    link_depends: 'preload/exports.map',
    gnu_symbol_visibility: 'hidden',
    override_options: ['unity=on', 'unity_size=100'],
    install: true,
    kwargs: preload_install,
  )
endif

if with_tests
  subdir('examples')
endif
