test_gpu_model = static_library(
  'pinmem-gpu-model',
  'model.cpp',
  dependencies: common_dep,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

# As in the real drivers, their calls and pointers to their own functions cannot be interposed.
test_driver_link_args = ['-Wl,-Bsymbolic-functions']

test_libcuda = shared_library(
  'cuda',
  files('bindings.cpp', 'cuda.cpp', 'proc_address.cpp'),
  link_args: test_driver_link_args,
  link_whole: test_gpu_model,
  dependencies: common_dep,
  gnu_symbol_visibility: 'hidden',
  soversion: '1',
)
subdir('hip')

# control.hpp. The drivers are loaded at run time, so they are among test_depends.
test_gpu_dep = declare_dependency(
  link_with: static_library(
    'pinmem-gpu-control',
    'control.cpp',
    cpp_args: '-DPINMEM_TEST_DRIVERS="@0@"'.format(meson.current_build_dir()),
    dependencies: harness_dep,
  ),
  dependencies: harness_dep,
)
# Not the libraries themselves: meson would put them on every test's library path, where they
# would hide both a real driver and the lack of one.
test_depends += custom_target(
  'test-drivers',
  output: 'drivers.stamp',
  command: ['touch', '@OUTPUT@'],
  depends: [test_libcuda, test_libhip],
)
test_env += {'PINMEM_TEST_CUDA_DIR': meson.current_build_dir()}
