executable('pinmem-demo', 'demo.c', dependencies: libpinmem_dep, build_by_default: false)
