# What `cmake --install` copies, and what a wheel carries. No installed file holds the prefix, so the tree may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CARAVAN_ZSH_COMPLETIONS site-functions CACHE STRING "The folder under share/zsh; vendor-completions on Debian")

# Homebrew's libraries, and others outside the system's folders, must still be found.
if(NOT CMAKE_CROSSCOMPILING)
  set_target_properties(caravan caravan_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

if(SKBUILD)
  set(programs caravan/bin)
  set(shared_data ${SKBUILD_DATA_DIR}/share)
  # A wheel cannot hold the links to a versioned library.
  set_property(TARGET caravan_shared PROPERTY VERSION)
  set_property(TARGET caravan_shared PROPERTY SOVERSION)
  install(TARGETS caravan_shared LIBRARY DESTINATION caravan/lib)
else()
  set(programs ${CMAKE_INSTALL_BINDIR})
  set(shared_data ${CMAKE_INSTALL_DATADIR})
  set_target_properties(caravan_shared PROPERTIES EXPORT_NAME caravan)
  install(TARGETS caravan_shared EXPORT Caravan INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(FILES include/caravan.h TYPE INCLUDE)
  install(FILES LICENSE DESTINATION ${shared_data}/doc/caravan RENAME copyright)

  set(cmake_package ${CMAKE_INSTALL_LIBDIR}/cmake/Caravan)
  install(EXPORT Caravan NAMESPACE Caravan:: FILE CaravanTargets.cmake DESTINATION ${cmake_package})
  # The C API only grows.
  write_basic_package_version_file(package/CaravanConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES packaging/CaravanConfig.cmake ${PROJECT_BINARY_DIR}/package/CaravanConfigVersion.cmake
          DESTINATION ${cmake_package})

  set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${pc_folder} OUTPUT_VARIABLE pc_prefix)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${pc_folder} OUTPUT_VARIABLE pc_includedir)
  configure_file(packaging/caravan.pc.in package/caravan.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/caravan.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

install(TARGETS caravan RUNTIME DESTINATION ${programs})
if(TARGET caravan-mpi)
  set_target_properties(caravan-mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  # Where base/module.cpp looks, whatever the system calls its folder of libraries.
  cmake_path(SET modules NORMALIZE ${programs}/../lib/caravan)
  install(TARGETS caravan-mpi LIBRARY DESTINATION ${modules})
endif()

install(FILES packaging/completions/caravan.bash DESTINATION ${shared_data}/bash-completion/completions RENAME caravan)
install(FILES packaging/completions/caravan.zsh DESTINATION ${shared_data}/zsh/${CARAVAN_ZSH_COMPLETIONS} RENAME _caravan)
install(FILES packaging/completions/caravan.fish DESTINATION ${shared_data}/fish/vendor_completions.d)
