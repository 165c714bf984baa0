# Each page is docs/man/NAME.SECTION.scd.
man_pages = [
  'pinmem_heap.3',
  'pinmem.3',
  'pinmem.toml.5',
  'pinmemctl.1',
  'pinmemd.8',
]
if with_kubernetes
  man_pages += 'pinmem-device-plugin.8'
endif

scdoc = find_program('scdoc', required: false, native: true)
if scdoc.found()
  foreach page : man_pages
    custom_target(
      page,
      input: 'man' / page + '.scd',
      output: page,
      command: scdoc,
      feed: true,
      capture: true,
      install: true,
      install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
    )
  endforeach
else
  message('scdoc is missing, so there will be no man pages')
endif
