executable('pinmem-demo', 'demo.c', dependencies: pinmem_dep, build_by_default: false)
