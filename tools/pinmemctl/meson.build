pinmemctl_sources = files(
  'bench.cpp',
  'check_accounts.cpp',
  'check_client.cpp',
  'check_daemon.cpp',
  'check_machine.cpp',
  'config.cpp',
  'control.cpp',
  'doctor.cpp',
  'library.cpp',
  'list.cpp',
  'load.cpp',
  'main.cpp',
  'manager.cpp',
  'mappers.cpp',
  'metrics.cpp',
  'rm.cpp',
  'run.cpp',
  'status.cpp',
  'table.cpp',
  'top.cpp',
  'views.cpp',
)

pinmemctl = executable(
  'pinmemctl',
  pinmemctl_sources,
  dependencies: [
    common_dep,
    libpinmem_dep,
    race_dep,
    fmt_dep,
    systemd_dep,
    cli_dep,
    dependency('nlohmann_json', version: '>=3.10'),
    dependency('tomlplusplus'),
  ],
  # So that the JSON library's header is compiled once.
  override_options: ['unity=on', 'unity_size=100'],
  install: true,
  # The service reloads with it, whether or not the loader knows the prefix.
  install_rpath: get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir'),
)

install_data(
  'completion.bash',
  rename: 'pinmemctl',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
