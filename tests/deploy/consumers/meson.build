project('consumer', 'cpp')

executable('consumer', 'main.cpp', dependencies: dependency('pinmem', version: '>=0.1'))
