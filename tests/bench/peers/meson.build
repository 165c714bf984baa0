# A peer that is not installed has no program, and its section is skipped.
peer_lib = static_library('pinmem-peer', 'peer.cpp', dependencies: bench_dep,
                          build_by_default: false)
peers = {}

# scripts/bench writes this package's file, for a Plasma from conda-forge.
plasma_dep = dependency('pinmem-plasma', method: 'pkg-config', required: false)
if plasma_dep.found()
  plasma_store = '-DPLASMA_STORE="@0@"'.format(plasma_dep.get_variable('store'))
  peers += {'plasma': declare_dependency(dependencies: plasma_dep, compile_args: plasma_store)}
endif

dpdk_dep = dependency('libdpdk', method: 'pkg-config', include_type: 'system', required: false)
if dpdk_dep.found()
  peers += {'dpdk': dpdk_dep}
endif

# iceoryx has no pkg-config file, and keeps its headers in a folder named for its version.
iceoryx_lib = cxx.find_library('iceoryx_binding_c', required: false)
iceoryx_headers = run_command('find', '/usr/include/iceoryx', '-maxdepth', '1', '-name', 'v2.*',
                              check: false).stdout().split()
if iceoryx_lib.found() and iceoryx_headers.length() > 0
  peers += {'iceoryx': declare_dependency(dependencies: iceoryx_lib,
                                          compile_args: '-isystem' + iceoryx_headers[0])}
endif

foreach name, dep : peers
  executable('pinmem-peer-' + name, name + '.cpp', link_whole: peer_lib,
             dependencies: [bench_dep, dep], build_by_default: false)
endforeach
