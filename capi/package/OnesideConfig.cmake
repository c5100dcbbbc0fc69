# For find_package(Oneside). Defines the targets Oneside::shmem and Oneside::shmem_static, and the path of the
# launcher as Oneside_OSHRUN.
get_filename_component(_oneside_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_oneside_prefix "${_oneside_prefix}/../../.." ABSOLUTE)
set(Oneside_OSHRUN "${_oneside_prefix}/bin/oshrun")

if(NOT TARGET Oneside::shmem)
  add_library(Oneside::shmem SHARED IMPORTED)
  set_target_properties(Oneside::shmem PROPERTIES
    IMPORTED_LOCATION "${_oneside_prefix}/lib/libshmem.so.1"
    IMPORTED_SONAME libshmem.so.1
    INTERFACE_LINK_LIBRARIES "${_oneside_prefix}/lib/liboneside_compat.a")

  add_library(Oneside::shmem_static STATIC IMPORTED)
  set_target_properties(Oneside::shmem_static PROPERTIES
    IMPORTED_LOCATION "${_oneside_prefix}/lib/libshmem.a"
    INTERFACE_LINK_LIBRARIES "${_oneside_prefix}/lib/liboneside_compat.a;pthread;dl;rt;m"
    INTERFACE_LINK_OPTIONS "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-Wl,-u,oneside_preinit>")

  set_target_properties(Oneside::shmem Oneside::shmem_static PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_oneside_prefix}/include"
    INTERFACE_COMPILE_OPTIONS "$<$<OR:$<COMPILE_LANGUAGE:C>,$<COMPILE_LANGUAGE:CXX>>:-fno-plt>")
endif()

unset(_oneside_prefix)
