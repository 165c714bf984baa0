gtest_dep = [dependency('gtest_main'), dependency('gmock')]
json_dep = dependency('nlohmann_json')

subdir('support')
subdir('unit')
subdir('integration')
if with_kubernetes
  subdir('integration/kubernetes')
endif
subdir('deploy')
subdir('gpu')
subdir('integration/allocators')  # rehearses the examples with what gpu/ builds
subdir('fuzz')
subdir('bench')
subdir('system')
