install_data(
  'slurm-prolog', 'slurm-epilog', 'slurm-task-prolog', 'slurm-hook',
  install_dir: get_option('libexecdir') / 'pinmem',
  install_mode: 'rwxr-xr-x',
)
install_data(
  'slurm.conf.example', 'gres.conf.example', 'slurm.toml',
  install_dir: get_option('datadir') / 'pinmem' / 'slurm',
)
