gtest_dep = [dependency('gtest_main'), dependency('gmock')]

subdir('support')
subdir('unit')
subdir('integration')
subdir('deploy')
subdir('gpu')
subdir('integration/allocators')  # rehearses an example with what gpu/ builds
subdir('fuzz')
subdir('bench')
subdir('system')
