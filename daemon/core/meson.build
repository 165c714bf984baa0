daemon_sources += files(
  'accounts.cpp',
  'books.cpp',
  'broker.cpp',
  'names.cpp',
  'placement.cpp',
  'pool.cpp',
  'queue.cpp',
  'rulebook.cpp',
)
