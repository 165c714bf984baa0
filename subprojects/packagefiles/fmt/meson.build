project('fmt', 'cpp', version: '9.1.0')

headers = include_directories('include', is_system: true)
archive = static_library('fmt', 'src/format.cc', include_directories: headers)
meson.override_dependency('fmt', declare_dependency(include_directories: headers, link_with: archive))
