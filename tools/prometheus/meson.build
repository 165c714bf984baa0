install_data('alerts.yml', install_dir: get_option('datadir') / 'pinmem' / 'prometheus')
