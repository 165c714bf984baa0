subdir('admin')
