daemon_deps += dependency('tomlplusplus', version: '>=3.3')
daemon_sources += files(
  'accounts.cpp',
  'check.cpp',
  'document.cpp',
  'load.cpp',
  'parse.cpp',
  'words.cpp',
  'write.cpp',
)
