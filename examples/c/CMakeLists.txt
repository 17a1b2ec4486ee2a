cmake_minimum_required(VERSION 3.25)
project(story LANGUAGES C)

find_package(sluice 0.1 REQUIRED)
add_executable(story story.c)
target_link_libraries(story PRIVATE sluice::sluice)
