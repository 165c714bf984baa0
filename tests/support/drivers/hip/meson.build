# In a folder of its own, so that a library path can offer either driver alone.
test_libhip = shared_library(
  'amdhip64',
  'hip.cpp',
  link_args: test_driver_link_args,
  link_whole: test_gpu_model,
  dependencies: common_dep,
  gnu_symbol_visibility: 'hidden',
  soversion: '6',
)
