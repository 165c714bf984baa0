protocol_dep = declare_dependency(
  link_with: static_library(
    'pinmem-protocol',
    files('frame.cpp', 'transport.cpp'),
    dependencies: common_dep,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
  dependencies: common_dep,
)
