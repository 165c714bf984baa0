subdir('pinmemctl/bench')
subdir('pinmemctl')
subdir('prometheus')
subdir('slurm')
