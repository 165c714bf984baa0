wanted = get_option('kubernetes')
grpc_dep = dependency('grpc++', required: wanted, include_type: 'system')
protobuf_dep = dependency('protobuf-lite', required: wanted, include_type: 'system')
protoc = find_program('protoc', required: wanted, native: true)
# gRPC's own libraries are not instrumented.
with_kubernetes = (
  grpc_dep.found() and protobuf_dep.found() and protoc.found()
  and get_option('b_sanitize') == 'none'
)
if not with_kubernetes
  subdir_done()
endif

# Made at configure time, so that clang-tidy finds kubelet.pb.h without a build.
kubelet_pb = configure_file(
  input: 'kubelet.proto',
  output: 'kubelet.pb.cc',
  command: [
    protoc,
    '--proto_path=' + meson.current_source_dir(),
    '--cpp_out=' + meson.current_build_dir(),
    'kubelet.proto',
  ],
)
kubelet_pb_inc = include_directories('.', is_system: true)

kubernetes_deps = [common_dep, fmt_dep, systemd_dep, grpc_dep, protobuf_dep]
kubernetes_dep = declare_dependency(
  link_with: [
    static_library(
      'pinmem-kubernetes',
      files(
        '../pinmemctl/manager.cpp',
        'allocations.cpp',
        'containers.cpp',
        'devices.cpp',
        'kubelet.cpp',
        'plugin.cpp',
        'rpc.cpp',
        'tenants.cpp',
      ),
      dependencies: [kubernetes_deps, dependency('nlohmann_json')],
      include_directories: kubelet_pb_inc,
      implicit_include_directories: false,
    ),
    static_library(
      'pinmem-kubelet-messages',
      kubelet_pb,
      dependencies: protobuf_dep,
      override_options: ['unity=off', 'warning_level=0'],
    ),
  ],
  include_directories: kubelet_pb_inc,
  dependencies: kubernetes_deps,
)

install_prefix = get_option('prefix')
device_plugin = executable(
  'pinmem-device-plugin',
  'main.cpp',
  cpp_args: '-DPINMEM_PRELOAD_LIBRARY="@0@"'.format(
    install_prefix / get_option('libdir') / 'libpinmem-preload.so',
  ),
  dependencies: [kubernetes_dep, dependency('CLI11')],
  install: true,
)
