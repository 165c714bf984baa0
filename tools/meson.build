subdir('pinmemctl')
