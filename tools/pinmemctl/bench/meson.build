# The race that `pinmemctl bench` runs. tests/bench builds on it.
race_deps = [common_dep, libpinmem_dep, uring_dep]
race_dep = declare_dependency(
  link_with: static_library(
    'pinmem-race',
    files('contenders.cpp', 'gpu.cpp', 'pins.cpp', 'race.cpp', 'samples.cpp'),
    dependencies: race_deps,
  ),
  dependencies: race_deps,
)
