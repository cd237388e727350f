# A project of its own, built against an installed Caravan.
cmake_minimum_required(VERSION 3.20)
project(CaravanExamples LANGUAGES C)

find_package(Caravan REQUIRED)
add_executable(chat chat.c)
target_link_libraries(chat PRIVATE Caravan::caravan)
