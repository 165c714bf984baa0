subdir('admin')

subdir('client')
