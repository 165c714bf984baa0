# Written out, since meson's cmake module would need CMake in order to build pinmem.
cmake_dir = get_option('libdir') / 'cmake' / 'pinmem'

cmake_include_dir = get_option('includedir')
if cmake_dir.startswith('/') or cmake_include_dir.startswith('/')
  cmake_include_dir = get_option('prefix') / cmake_include_dir
  cmake_to_base = (get_option('prefix') / cmake_dir).substring(1).split('/')
else
  cmake_to_base = cmake_dir.split('/')
endif
foreach level : cmake_to_base
  cmake_include_dir = '../' + cmake_include_dir
endforeach

foreach name : ['pinmemConfig.cmake', 'pinmemConfigVersion.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'INCLUDE_DIR': cmake_include_dir,
      'POINTER_SIZE': cxx.sizeof('void*'),
      'VERSION': meson.project_version(),
    },
    install_dir: cmake_dir,
    install_tag: 'devel',
  )
endforeach
