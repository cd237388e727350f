include("${CMAKE_CURRENT_LIST_DIR}/CaravanTargets.cmake")
