common_sources += files('cuda.cpp', 'devices.cpp', 'hip.cpp', 'library.cpp', 'pinner.cpp')
