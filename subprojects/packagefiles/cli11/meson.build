project('CLI11', 'cpp', version: '2.1.2')

headers = include_directories('include', is_system: true)
meson.override_dependency('CLI11', declare_dependency(include_directories: headers))
