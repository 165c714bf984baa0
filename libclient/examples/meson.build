# The CUDA Toolkit, if there is one. Nothing here has device code, so nvcc only shows where it is.
cudart_dep = dependency('', required: false)
cuda_headers_dep = dependency('', required: false)
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
if nvcc.found() and not meson.is_cross_build()  # its libraries are for the builder
  fs = import('fs')
  cuda_root = fs.parent(fs.parent(nvcc.full_path()))
  cuda_args = cuda_root == '/usr' ? [] : ['-isystem', cuda_root / 'include']
  cudart = cxx.find_library('cudart', dirs: cuda_root / 'lib64', required: false)
  if cudart.found() and cxx.has_header('cuda_runtime_api.h', args: cuda_args)
    cuda_headers_dep = declare_dependency(compile_args: cuda_args)
    cudart_dep = declare_dependency(dependencies: [cuda_headers_dep, cudart])
  endif
endif

# Each is built as pinmem-example-NAME, if what it needs is installed.
examples = {}
foreach name, example : {
  'cuda-copy': ['cuda_copy.cpp', [cudart_dep]],
  'cuda-pipeline': ['cuda_pipeline.cpp', [cudart_dep]],
  'direct-read': ['direct_read.c', [dependency('liburing')]],
  'hello': ['hello.c', []],
  'openmp-map': ['openmp_map.c', [dependency('openmp', language: 'c', required: false)]],
  'rdma': ['rdma.c', [dependency('libibverbs', required: false)]],
  'read-shared': ['read_shared.cpp', []],
  'share': ['share.c', []],
}
  buildable = true
  foreach needed : example[1]
    buildable = buildable and needed.found()
  endforeach
  if buildable
    examples += {
      name: executable('pinmem-example-' + name, example[0], dependencies: [libpinmem_dep, example[1]]),
    }
  endif
endforeach
