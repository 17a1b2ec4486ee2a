cmake_minimum_required(VERSION 3.25)
project(questions LANGUAGES CXX)

find_package(sluice 0.1 REQUIRED)
add_executable(questions questions.cpp)
target_link_libraries(questions PRIVATE sluice::sluice)
