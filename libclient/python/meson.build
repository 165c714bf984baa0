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
  link_language: 'cpp',
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_tag: 'python-runtime',
  subdir: 'pinmem',
)

python.install_sources(
  'pinmem/__init__.py',
  'pinmem/__main__.py',
  'pinmem/_arrays.py',
  'pinmem/_charge.py',
  'pinmem/_checks.py',
  'pinmem/_errors.py',
  'pinmem/_fences.py',
  'pinmem/_named.py',
  'pinmem/_native.pyi',
  'pinmem/_registration.py',
  'pinmem/_session.py',
  'pinmem/_slice.py',
  'pinmem/_weak_bag.py',
  'pinmem/_workspace.py',
  'pinmem/cupy.py',
  'pinmem/py.typed',
  'pinmem/torch/__init__.py',
  'pinmem/torch/_cuda.py',
  'pinmem/torch/_prefetch.py',
  'pinmem/torch/_structure.py',
  'pinmem/torch/_tensors.py',
  preserve_path: true,
)
