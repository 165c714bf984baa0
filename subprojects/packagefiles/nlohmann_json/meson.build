project('nlohmann_json', 'cpp', version: '3.11.2')

headers = include_directories('include', is_system: true)
meson.override_dependency('nlohmann_json', declare_dependency(include_directories: headers))
