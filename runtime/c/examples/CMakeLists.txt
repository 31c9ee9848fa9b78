# cmake -S runtime/c/examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.13)
project(tickwell_examples C CXX)
find_package(tickwell 0.1 REQUIRED)

add_executable(head head.c)
target_link_libraries(head PRIVATE tickwell::static)

add_executable(controller controller.cpp)
target_compile_features(controller PRIVATE cxx_std_17)
target_link_libraries(controller PRIVATE tickwell::tickwell)
