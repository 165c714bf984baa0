prefix = get_option('prefix')
unit_dir = prefix / 'lib/systemd/system'
policy_dir = prefix / get_option('datadir') / 'dbus-1/system.d'
config_dir = prefix / get_option('sysconfdir') / 'pinmem'
sysusers_dir = prefix / 'lib/sysusers.d'
tmpfiles_dir = prefix / 'lib/tmpfiles.d'
if prefix == '/usr'
  systemd_pc = dependency('systemd', required: false, method: 'pkg-config')
  if systemd_pc.found()
    unit_dir = systemd_pc.get_variable('systemdsystemunitdir')
  endif
elif prefix == '/usr/local'
  # systemd looks under /usr/local, but the bus does not, and nor would an administrator.
  policy_dir = '/etc/dbus-1/system.d'
  config_dir = '/etc/pinmem'
endif

configure_file(
  input: 'pinmemd.service.in',
  output: 'pinmemd.service',
  configuration: {
    'bindir': prefix / get_option('bindir'),
    'config_option': config_dir == '/etc/pinmem' ? '' : ' --config ' + config_dir / 'pinmem.toml',
    'nr_hugepages': '/sys/kernel/mm/hugepages/*/nr_hugepages '
    + '/sys/devices/system/node/*/hugepages/*/nr_hugepages',
  },
  install_dir: unit_dir,
)
foreach unit : ['pinmem-metrics'] + (with_kubernetes ? ['pinmem-device-plugin'] : [])
  configure_file(
    input: unit + '.service.in',
    output: unit + '.service',
    configuration: {'bindir': prefix / get_option('bindir')},
    install_dir: unit_dir,
  )
endforeach
install_data(
  'pinmemd.socket', 'pinmem-gpu-devices.service', 'pinmem-metrics.timer',
  install_dir: unit_dir,
)
install_data('pinmem.sysusers', rename: 'pinmem.conf', install_dir: sysusers_dir)
install_data('pinmem.tmpfiles', rename: 'pinmem.conf', install_dir: tmpfiles_dir)
install_data('org.pinmem.Pinmem1.conf', install_dir: policy_dir)
meson.add_install_script('install-config', files('pinmem.toml'), config_dir)
meson.add_install_script(
  'install-advice',
  prefix, prefix / get_option('libdir'), unit_dir, sysusers_dir, tmpfiles_dir, policy_dir,
  prefix / get_option('bindir'),
  install_tag: 'advice',
)
