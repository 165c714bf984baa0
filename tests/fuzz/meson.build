# scripts/fuzz builds the fuzzers, with clang. This target shows their sources to the linters.
static_library(
  'fuzz-targets',
  files('amount.cpp', 'config.cpp', 'entry.cpp', 'ledger.cpp', 'messages.cpp'),
  dependencies: daemon_deps,
  build_by_default: false,
  override_options: ['unity=off'],
)
