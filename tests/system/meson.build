# `./run system-test` boots the guest, and copies this into it.
executable(
  'pinmem-probe',
  'probe.cpp',
  dependencies: [libpinmem_dep, common_dep],
  # It checks every word of every slice, under emulation.
  override_options: ['optimization=1'],
)
