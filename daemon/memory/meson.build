daemon_sources += files(
  'extent.cpp',
  'holders.cpp',
  'hugepages.cpp',
  'numa.cpp',
  'ram.cpp',
  'supply.cpp',
)
