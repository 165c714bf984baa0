# Built by `pip install`, through pyproject.toml.
python = import('python').find_installation(pure: false)

numpy_headers = run_command(
  python, '-c', 'import numpy; print(numpy.get_include())',
  check: true,
).stdout().strip()

python.extension_module(
  '_native',
  files(
    'native/arena.c',
    'native/capture.cpp',
    'native/client.c',
    'native/file.c',
    'native/gather.c',
    'native/heap.c',
    'native/memory.c',
    'native/module.c',
    'native/numpy_allocator.c',
  ),
  # Not include_directories, which refuses a virtual environment inside the source tree.
  c_args: ['-isystem', numpy_headers],
  dependencies: [libpinmem_static_dep, python.dependency()],
  # The process may hold another libpinmem, and neither must call into the other.
  link_args: ['-Wl,--exclude-libs,ALL'],
  override_options: ['unity=off'],  # its files share their local names
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_tag: 'python-runtime',
  subdir: 'pinmem',
)

install_subdir(
  'pinmem',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: ['__pycache__', 'torch/__pycache__'],
)
