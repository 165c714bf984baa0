project(
  'pinmem',
  'c', 'cpp',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: ['cpp_std=c++20', 'c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cxx = meson.get_compiler('cpp')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPINMEM_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  language: ['c', 'cpp'],
)
# Designated initializers leave fields at their defaults on purpose.
add_project_arguments('-Wno-missing-field-initializers', language: ['c', 'cpp'])

# A hand-out runs on cold caches, where each stub that a call passes costs time.
add_project_arguments('-fno-plt', language: 'cpp')

# So does each page of code. This script names the functions that link-time optimisation leaves, and
# gold and mold cannot read it.
hand_out_script = meson.current_source_dir() / 'common/hand_out.ld'
hand_out_link_args = []
if (get_option('b_lto') and not meson.is_subproject()
    and cxx.has_link_argument('-Wl,-T,' + hand_out_script))
  add_project_arguments('-ffunction-sections', language: 'cpp')
  hand_out_link_args = ['-ffunction-sections', '-Wl,-T,' + hand_out_script]
endif

# GCC 12 sees overlaps in std::string that are not there.
if cxx.get_id() == 'gcc' and cxx.version().version_compare('<13')
  add_project_arguments('-Wno-restrict', language: 'cpp')
endif

if not cxx.has_header_symbol('sys/mman.h', 'MADV_POPULATE_READ')
  add_project_arguments(
    '-include' + meson.current_source_dir() / 'common/old_glibc.h',
    language: ['c', 'cpp'],
  )
endif

# A program that embeds pinmem wants the library alone.
with_daemon = get_option('daemon') and not meson.is_subproject()
with_tests = get_option('tests') and with_daemon

root_inc = include_directories('.')
threads_dep = dependency('threads')
dl_dep = cxx.find_library('dl', required: false)

subdir('common')
subdir('protocol')
subdir('libclient')
if get_option('python')
  subdir('libclient/python')
endif
if with_daemon
  subdir('daemon')
  subdir('tools')
  subdir('systemd')
  subdir('docs')
  subdir('scripts')
endif
if with_tests
  subdir('tests')
endif
