daemon_sources += files(
  'fd_store.cpp',
  'journal.cpp',
  'ledger.cpp',
  'places.cpp',
  'records.cpp',
  'recovery.cpp',
  'settings.cpp',
)
