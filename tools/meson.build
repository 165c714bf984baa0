subdir('pinmemctl/bench')
subdir('pinmemctl')
