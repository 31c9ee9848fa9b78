# Gives the targets tickwell::tickwell, which is the shared library, and tickwell::static.
if(NOT TARGET tickwell::tickwell)
  get_filename_component(_tickwell "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(tickwell::tickwell SHARED IMPORTED)
  set_target_properties(tickwell::tickwell PROPERTIES
    IMPORTED_LOCATION "${_tickwell}/lib/libtickwell.so.0"
    IMPORTED_SONAME libtickwell.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_tickwell}/include")
  add_library(tickwell::static STATIC IMPORTED)
  set_target_properties(tickwell::static PROPERTIES
    IMPORTED_LOCATION "${_tickwell}/lib/libtickwell.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_tickwell}/include"
    INTERFACE_LINK_LIBRARIES "util;rt;pthread;m;dl"
    INTERFACE_LINK_OPTIONS "LINKER:--gc-sections")
  unset(_tickwell)
endif()
