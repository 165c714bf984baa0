cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

set(WANTED 0.1 CACHE STRING "The version of pinmem to ask for")
find_package(pinmem ${WANTED} REQUIRED)
# In a large project, several parts each look for it.
find_package(pinmem REQUIRED)

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE pinmem::pinmem)

add_library(modern OBJECT modern.cpp)
target_link_libraries(modern PRIVATE pinmem::pinmem)
target_compile_features(modern PRIVATE cxx_std_20)
