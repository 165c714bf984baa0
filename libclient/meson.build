# Filled in by the library's sources.
