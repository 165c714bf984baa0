gtest_dep = [dependency('gtest_main'), dependency('gmock')]

subdir('support')
subdir('unit')
subdir('integration')
subdir('gpu')
subdir('fuzz')
subdir('bench')
subdir('system')
